import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { createRequire } from 'node:module';
import { after, before, test } from 'node:test';
import { Sandbox } from '@e2b/code-interpreter';
import { eventually, reach, sh } from './helpers.js';

let box;
before(async () => { box = await Sandbox.create('base', { envs: { A: 'sandbox' } }); });
after(() => box.kill());

test('the guard takes only loopback', () => {
  const { isLoopback } = createRequire(import.meta.url)('./loopback.cjs');
  assert.deepEqual(['127.0.0.1', '80-x.localhost', 'api.e2b.app', '127.0.0.1.example.com', '10.0.0.1'].map(isLoopback), [true, true, false, false, false]);
});

test('commands', async () => {
  assert.equal(await sh(box, 'echo $A $B $E2B_SANDBOX $E2B_SANDBOX_ID $PWD; sudo whoami', { envs: { B: 'é' } }), `sandbox é true ${box.sandboxId} /home/user\nroot`);
  assert.equal(await sh(box, 'whoami; pwd', { user: 'root', cwd: '/tmp' }), 'root\n/tmp');
  assert.equal(await reach(box, 'https://other.test/'), 'ok');
  await assert.rejects(box.commands.run('echo no >&2; exit 137'), { name: 'CommandExitError', exitCode: 137, stderr: 'no\n' });
  await assert.rejects(box.commands.run('true', { cwd: '/none' }), { name: 'InvalidArgumentError' });
  await assert.rejects(box.commands.run('true', { user: 'nobody-here' }), { name: 'AuthenticationError' });
  await assert.rejects(box.commands.run('sleep 91', { timeoutMs: 300 }), { name: 'TimeoutError' });
  await eventually(async () => (await box.commands.list()).length === 0);

  const cat = await box.commands.run('cat', { background: true, stdin: true });
  await cat.disconnect();
  assert.deepEqual((await box.commands.list()).map((p) => [p.pid, p.cmd, p.args]), [[cat.pid, '/bin/bash', ['-l', '-c', 'cat']]]);
  const again = await box.commands.connect(cat.pid);
  await box.commands.sendStdin(cat.pid, 'fed');
  await box.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, 'fed');

  const sleeper = await box.commands.run('sleep 92', { background: true });
  assert.equal(await sleeper.kill(), true);
  await assert.rejects(sleeper.wait(), { exitCode: -1 });
  assert.equal(await sleeper.kill(), false);
});

test('a terminal', async () => {
  let screen = '';
  const pty = await box.pty.create({ cols: 100, rows: 30, onData: (data) => { screen += Buffer.from(data); } });
  await box.pty.resize(pty.pid, { cols: 91, rows: 17 });
  await box.pty.sendInput(pty.pid, Buffer.from('stty size; exit 3\n'));
  await assert.rejects(pty.wait(), { exitCode: 3 });
  assert.match(screen, /17 91/);
});

test('files', async () => {
  const bytes = randomBytes(3 << 20);
  await box.files.write('d/e/bytes', new Blob([bytes]).stream(), { gzip: true });
  assert.ok(bytes.equals(await box.files.read('~/d/e/bytes', { format: 'bytes', gzip: true })));
  const written = await box.files.write([{ path: 'd/"ü" ;.txt', data: 'one' }, { path: '/tmp/empty', data: '' }]);
  assert.deepEqual(written.map((file) => file.path), ['/home/user/d/"ü" ;.txt', '/tmp/empty']);
  assert.equal(await box.files.read('/tmp/empty'), '');

  await box.files.write('owned', 'x', { user: 'root', metadata: { Kind: 'a b' } });
  const { path, owner, group, mode, permissions, size, type, metadata } = await box.files.getInfo('owned', { user: 'root' });
  assert.deepEqual([path, owner, group, mode, permissions, size, type, metadata], ['/root/owned', 'root', 'root', 0o644, '-rw-r--r--', 1, 'file', { kind: 'a b' }]);
  await assert.rejects(box.files.read('/root/owned'), /permission denied/);

  assert.deepEqual([await box.files.makeDir('d/f/g'), await box.files.makeDir('d/f/g')], [true, false]);
  await box.files.rename('d/"ü" ;.txt', 'd/a');
  assert.deepEqual((await box.files.list('d', { depth: 2 })).map((file) => file.path.slice(11)), ['d/a', 'd/e', 'd/e/bytes', 'd/f', 'd/f/g']);
  await assert.rejects(box.files.read('d'), { name: 'InvalidArgumentError' });
  await box.files.remove('d');
  await box.files.remove('d');
  assert.equal(await box.files.exists('d'), false);
  await assert.rejects(box.files.read('d/a'), { name: 'FileNotFoundError' });
});

test('a watch', async () => {
  const seen = [];
  await box.files.makeDir('w/deep');
  const watch = await box.files.watchDir('w', (event) => seen.push(`${event.type} ${event.name} ${event.entry?.owner}`), { recursive: true, includeEntry: true });
  await sh(box, 'touch w/deep/new');
  await eventually(() => seen.includes('create deep/new user'));
  await watch.stop();
  await assert.rejects(box.files.watchDir('none', () => {}), { name: 'FileNotFoundError' });
});

test('signed URLs', async () => {
  const form = new FormData();
  form.append('file', new Blob(['<script>']), 'ignored');
  const [up, down] = [await box.uploadUrl('page.html'), await box.downloadUrl('page.html', { useSignatureExpiration: 60 })];
  assert.equal((await fetch(up, { method: 'POST', body: form })).status, 200);
  const page = await fetch(down);
  assert.deepEqual([await page.text(), page.headers.get('content-disposition'), page.headers.get('x-content-type-options')], ['<script>', 'attachment; filename=page.html', 'nosniff']);
  assert.equal(await (await fetch(`http://${box.getHost(49983)}/files${new URL(down).search}`)).text(), '<script>');

  const expired = await box.downloadUrl('page.html', { useSignatureExpiration: -5 });
  for (const url of [up, expired, down.replace('page.html', '.bashrc'), `${down}&username=root`, down.replace(/expiration=\d/, 'expiration=9'), down.split('&signature')[0]]) {
    assert.equal((await fetch(url)).status, 401, url);
  }
  assert.equal((await fetch(down, { method: 'POST', body: form })).status, 401);
});

test('git helpers', async () => {
  await box.git.init('/tmp/origin', { bare: true, initialBranch: 'main' });
  await box.git.clone('/tmp/origin', { path: '/tmp/work' });
  await box.files.write('/tmp/work/a', 'a');
  assert.equal((await box.git.status('/tmp/work')).untrackedCount, 1);
  await box.git.add('/tmp/work');
  await box.git.commit('/tmp/work', "it's in", { authorName: 'A', authorEmail: 'a@example.test' });
  await box.git.push('/tmp/work', { remote: 'origin', branch: 'main' });
  assert.equal(await sh(box, 'git -C /tmp/origin log --format=%s'), "it's in");
});

test('the code interpreter', async () => {
  const streamed = [];
  await box.runCode('x = 6');
  const run = await box.runCode("import os; print('🙂' * 50000, os.environ['B']); {'x': x * 7}", { envs: { B: 'b' }, onStdout: (out) => streamed.push(out.line) });
  assert.deepEqual([run.text, run.results[0].json, run.executionCount], ["{'x': 42}", { x: 42 }, 2]);
  assert.ok(streamed.join('') === `${'🙂'.repeat(50000)} b\n`);
  assert.equal((await box.runCode('1/0')).error.name, 'ZeroDivisionError');
  assert.equal((await box.runCode('await 1 + 1', { language: 'js' })).text, '2');
  await assert.rejects(box.runCode('1', { language: 'r' }), /400/);
  await assert.rejects(box.runCode('while True: pass', { timeoutMs: 300 }), { name: 'TimeoutError' });
  assert.equal((await box.runCode('x')).text, '6');

  const context = await box.createCodeContext({ cwd: '/tmp' });
  assert.equal((await box.runCode("import os; y = 1; os.getcwd(), 'x' in dir()", { context })).text, "('/tmp', False)");
  assert.ok((await box.listCodeContexts()).some(({ id }) => id === context.id));
  await box.restartCodeContext(context);
  assert.equal((await box.runCode('y', { context })).error.name, 'NameError');
  await box.removeCodeContext(context);
  await assert.rejects(box.runCode('1', { context }), { name: 'NotFoundError' });
});

test('metrics', async () => {
  const last = (await box.getMetrics()).at(-1);
  assert.deepEqual([last.cpuCount, last.memTotal, last.memUsed > 1 << 20, last.diskUsed > 0], [1, 512 << 20, true, true]);
  assert.deepEqual(await box.getMetrics({ end: new Date(Date.now() - 3600_000) }), []);
});
