import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Sandbox } from 'e2b';

/** Starts a sandbox that ends with its test. */
export async function start(t, options = {}, template = 'base', kind = Sandbox) {
  const sandbox = await kind.create(template, options);
  t.after(() => sandbox.kill().catch(() => {}));
  return sandbox;
}

export const sh = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim();

export async function eventually(check) {
  for (const deadline = Date.now() + 30_000; !(await check()); await sleep(50)) assert.ok(Date.now() < deadline, `never true: ${check}`);
}

/** Calls the native API, by default as the tenant's owner. */
export async function native(method, path, body, token = process.env.OWNER_TOKEN) {
  const reply = await fetch(`${process.env.BULKHEAD_URL}/v1${path}`, {
    method, headers: { Authorization: `Bearer ${token}` }, body: typeof body === 'object' ? JSON.stringify(body) : body,
  });
  const text = await reply.text();
  assert.ok(reply.ok, `${method} ${path}: ${text}`);
  return text && JSON.parse(text);
}

/** The status of a request from inside, or the code of the gateway's refusal. */
export async function reach(sandbox, url) {
  const reply = await sh(sandbox, `curl -sS -m 20 ${url}`);
  return reply.includes('urn:bulkhead:problem') ? JSON.parse(reply).code : reply;
}
