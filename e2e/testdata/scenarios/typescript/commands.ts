import { refusal, type Scenario } from './support.js';

export const exec: Scenario = async ({ session }) => {
  const { stdout, stderr, exit_code } = await session.exec({
    command: 'cat; echo "$WORD $PWD"; echo oops >&2; exit 3', stdin: 'in ', env: { WORD: 'héllo' }, cwd: '/tmp',
  });
  return {
    stdout, stderr, exit_code,
    argv_stdout: (await session.exec(['echo', '$HOME *'])).stdout,
    timed_out: (await session.exec({ command: 'sleep 60', timeout_seconds: 0.1 })).timed_out,
    missing: await refusal(session.exec(['no-such-program'])),
  };
};

export const stream_resume: Scenario = async ({ session, proxied }) => {
  const same = await proxied.openSession(session.id);
  const stream = await same.execStream("printf 'naïve → 🙂 done'; printf oops >&2; exit 3");
  const { stdout, stderr, exit_code } = await stream.wait();
  return { stdout, stderr, exit_code };
};

export const attach: Scenario = async ({ session }) => {
  const started = await session.startProcess('printf 0123456789');
  await (await session.attach(started.id)).wait();
  const { stdout } = await (await session.attach(started.id, { offset: 4 })).wait();
  return { stdout, state: (await started.get()).state, result_stdout: (await started.getResult()).stdout };
};

export const retry_exec: Scenario = async ({ session, proxied }) => {
  const { stdout } = await (await proxied.openSession(session.id)).exec('echo ran >>runs; cat runs');
  return { stdout, file: await session.files.readText('runs') };
};

export const stdin: Scenario = async ({ session }) => {
  using stream = await session.execStream({ command: 'tr a-z A-Z', stdin_open: true });
  await stream.write('one ');
  await stream.end('two');
  const { stdout, exit_code } = await stream.wait();
  return { stdout, exit_code };
};

export const signal: Scenario = async ({ session }) => {
  using stream = await session.execStream('sleep 60');
  await stream.signal('SIGTERM');
  return { exit_code: (await stream.wait()).exit_code };
};

export const terminal: Scenario = async ({ session }) => {
  using tty = await session.terminal({ rows: 30, cols: 100, command: 'stty size; read -r word; stty size; echo "got $word"; exit 7' });
  let shown = '';
  for await (const bytes of tty) if ((shown += bytes.toString()).includes('\n')) break;
  await tty.resize({ rows: 40, cols: 120 });
  await tty.write('hi\n');
  for await (const bytes of tty) shown += bytes.toString();
  return { lines: shown.split('\r\n'), exit_code: tty.exit?.exit_code };
};
