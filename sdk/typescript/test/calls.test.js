import assert from 'node:assert/strict';
import { test } from 'node:test';
import { inspect } from 'node:util';
import { Client, ConnectionFailedError, DeniedError, login } from 'bulkhead-sandbox';
import { hangUp, json, lastEvents, problem, running, scripted } from './server.js';

const brokenOff = (reply) => reply.writeHead(200, { 'Content-Length': 100 }).write('{"id', () => reply.destroy());

test('bad settings are refused', () => {
  for (const url of ['localhost:7700', 'ftp://127.0.0.1', 'http://', 'http://127.0.0.1?x']) {
    assert.throws(() => new Client({ url, token: 'key' }), /is not a server URL/);
  }
  assert.throws(() => new Client({ url: '', token: '' }), /BULKHEAD_URL/);
  const client = new Client({ url: 'http://127.0.0.1', token: 'hidden' });
  assert.throws(() => client.with({ token: undefined }), /token is empty/);
  assert.doesNotMatch(inspect(client, { depth: null }), /hidden/);
});

test('an ID stays in its place in the path', async (t) => {
  const { client, requests } = await scripted(t, json({}));
  for (const id of ['', '.', '..', undefined]) await assert.rejects(async () => client.api.deleteSession(id), TypeError);
  await client.with({ tenant: 'acme' }).api.getPolicy('../a?b');
  assert.deepEqual(requests.map(({ line, headers }) => [line, headers['bulkhead-tenant']]), [['GET /v1/policies/..%2Fa%3Fb', 'acme']]);
});

test('a session lists its links and opens its browser with the token that it was given', async (t) => {
  const { client, requests } = await scripted(t, running, json({ items: [{ id: 'l' }] }), problem(403, 'forbidden'));
  const session = await client.withToken('narrow').openSession('s');
  for await (const link of session.listLinks()) assert.deepEqual(link, { id: 'l' });
  await assert.rejects(session.cdp(), /forbidden/);
  assert.deepEqual(requests.map(({ line }) => line.split('?')[0]), ['GET /v1/sessions/s', 'GET /v1/sessions/s/links', 'GET /v1/sessions/s/cdp']);
  assert.deepEqual(requests.map(({ headers }) => headers.authorization), Array(3).fill('Bearer narrow'));
  assert.throws(() => client.withToken(''), /token is empty/);
});

test('retries share a key, and stop at three', async (t) => {
  const { client, requests } = await scripted(t, hangUp, brokenOff, json({ id: 't' }), hangUp, hangUp, hangUp);
  assert.deepEqual(await client.api.createTask({ purpose: 'p' }), { id: 't' });
  await assert.rejects(client.api.createTask({ purpose: 'p' }, { idempotencyKey: 'mine' }), ConnectionFailedError);
  const keys = requests.map(({ headers }) => headers['idempotency-key']);
  assert.match(keys[0], /.{32}/);
  assert.deepEqual(keys, [keys[0], keys[0], keys[0], 'mine', 'mine', 'mine']);
});

test('what is not safe to repeat is sent once', async (t) => {
  const { client, requests } = await scripted(t, hangUp, (reply) => reply.writeHead(502).end('<html>'));
  await assert.rejects(client.api.writeStdin('s', 'p', 'input'), ConnectionFailedError);
  await assert.rejects(client.api.createLink('s', { port: 1 }), /502 Bad Gateway: "<html>"/);
  assert.equal(requests.length, 2);
});

test('a signal ends a call with its own reason', async (t) => {
  const stop = new AbortController();
  const { client, requests } = await scripted(t, () => stop.abort(new RangeError('enough')));
  await assert.rejects(client.api.getMe({ signal: stop.signal }), RangeError);
  assert.equal(requests.length, 1);
});

test('a file that breaks off is no shorter file, in either direction', async (t) => {
  const { client } = await scripted(t, running, brokenOff);
  const { files } = await client.openSession('s');
  await assert.rejects(files.read('f'), ConnectionFailedError);
  async function* failing() {
    yield 'start';
    throw new RangeError('the disk failed');
  }
  await assert.rejects(files.write('f', failing()), RangeError);
});

test('a held call is made again after a denial too', async (t) => {
  const { client, requests } = await scripted(t,
    problem(403, 'approval_required', { approval_id: 'a' }), json({ state: 'pending' }), json({ state: 'denied' }), problem(403, 'approval_denied'));
  await assert.rejects(client.with({ onHold: () => undefined }).api.putPolicy('p', 'version: 1'), DeniedError);
  assert.deepEqual(requests.map(({ body }) => body), ['version: 1', '', '', 'version: 1']);
});

test('a queued session is waited for, and deleted if the wait is abandoned', async (t) => {
  const queued = json({ id: 's', state: 'queued', token: 'own' }, 202);
  const stop = new AbortController();
  const { client, requests } = await scripted(t,
    queued, running,
    queued, json({ id: 's', state: 'failed', end_reason: 'queue_timeout' }), json({}),
    queued, () => stop.abort(), json({}));
  const { info } = await client.createSession();
  assert.deepEqual([info.state, info.token], ['running', 'own']);
  await assert.rejects(client.createSession(), { code: 'session_ended', message: /queue_timeout/ });
  await assert.rejects(client.createSession({}, { signal: stop.signal }), { name: 'AbortError' });
  assert.equal(requests.at(-1).line, 'DELETE /v1/sessions/s');
});

test("a failed clean-up is reported, but never in place of the scope's error", async (t) => {
  const { client } = await scripted(t, running, running, problem(500, 'internal'), running, running, problem(500, 'internal'));
  await assert.rejects(client.withSession(() => 1), { code: 'internal' });
  await assert.rejects(client.withSession(() => Promise.reject(new RangeError())), RangeError);
});

test('builds and runs are followed to their end', async (t) => {
  const log = (build) => lastEvents({ type: 'log', text: 'step' }, { type: 'heartbeat' }, { type: 'end', build });
  const { client } = await scripted(t,
    json({ id: 'b' }), log({ state: 'succeeded' }), json({ name: 'made' }), log({ state: 'failed', error: 'no such base' }),
    json({ state: 'running' }), json({ state: 'finished' }));
  const told = [];
  assert.deepEqual(await client.buildTemplate({ template: 'made' }, { onLog: (text) => told.push(text) }), { name: 'made' });
  await assert.rejects(client.awaitBuild('b'), { code: 'build_failed', message: /no such base/ });
  await client.awaitRun('r', { onProgress: ({ state }) => told.push(state) });
  assert.deepEqual(told, ['step', 'running', 'finished']);
});

test('a sign-in polls until it is decided', async (t) => {
  const device = json({ device_code: 'd', user_code: 'ABC', verification_uri_complete: 'page', interval: 0 });
  const { url, requests } = await scripted(t,
    device, json({ error: 'authorization_pending' }, 400), json({ access_token: 'signed', expires_in: 60 }),
    device, json({ error: 'access_denied' }, 400));
  const shown = [];
  const { token } = await login(url, { tenant: 'acme', show: (...words) => shown.push(...words) });
  assert.deepEqual([token, ...shown], ['signed', 'page', 'ABC']);
  assert.match(requests.map(({ body }) => body).join(), /tenant=acme.*device_code=d/);
  await assert.rejects(login(url, { show: () => undefined }), { code: 'access_denied' });
});

test("a session's methods call its own routes", async (t) => {
  const { client, requests } = await scripted(t, running, running, ...Array(6).fill(json({ items: [] })));
  const session = await client.openSession('s');
  await session.saveVolumes();
  await session.narrow('rules: []');
  await session.ask({ question: 'which?' });
  await session.createArtifact('/out');
  await session.reportEvents([{ type: 'output' }]);
  for await (const record of session.listRecords()) assert.fail(record);
  await session.getMetrics();
  assert.deepEqual(
    requests.slice(1).map(({ line }) => line.replace('/v1/sessions/s/', '').replace(/\?.*/, '')),
    ['POST save', 'POST narrow', 'POST approvals', 'POST artifacts', 'POST events', 'GET events', 'GET metrics'],
  );
});
