import type { Scenario } from './support.js';

export const code: Scenario = async ({ session }) => {
  const first = await session.runCode('x = 6 * 7; print(x)');
  const { text } = await session.runCode('x + 1');
  const third = await session.runCode('1 / 0');
  return {
    stdout: first.stdout, text, error: third.exception?.name, counted: third.execution_count - first.execution_count,
    javascript: (await session.runCode({ code: 'console.log(6 * 7)', language: 'javascript' })).stdout,
  };
};

export const code_contexts: Scenario = async ({ session }) => {
  const context = await session.createContext({ language: 'python' });
  const run = (code: string) => session.runCode({ code, context_id: context.id });
  const isListed = async () => (await session.listContexts().all()).some(({ id }) => id === context.id);
  await run('y = 5');
  const { text } = await run('y');
  await context.restart();
  const after_restart = (await run('y')).exception?.name;
  const before = await isListed();
  await context.delete();
  return { text, after_restart, listed: [before, await isListed()] };
};

export const code_resume: Scenario = async ({ session, proxied }) => {
  const stream = await (await proxied.openSession(session.id)).streamCode('print("naïve → done"); 6 * 7');
  const { stdout, results } = await stream.wait();
  return { stdout, texts: results.map(({ text }) => text) };
};
