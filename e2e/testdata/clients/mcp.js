// The policy allows one host, and gates `rm -rf`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { eventually, native } from './helpers.js';

const { BULKHEAD_URL, BULKHEAD_API_KEY, BULKHEAD_PROGRAM } = process.env;
const asBackend = (method, path, body) => native(method, path, body, BULKHEAD_API_KEY);
const overHTTP = (token, query = '') => new StreamableHTTPClientTransport(new URL(`${BULKHEAD_URL}/mcp${query}`), { requestInit: { headers: { Authorization: `Bearer ${token}` } } });

async function connect(t, transport) {
  const client = new Client({ name: 'test', version: '1' });
  await client.connect(transport);
  t.after(() => client.close());
  const call = (name, given) => client.callTool({ name, arguments: given });
  const text = async (name, given, isError = false) => {
    const result = await call(name, given);
    assert.equal(Boolean(result.isError), isError, JSON.stringify(result));
    return result.content.map((part) => part.text).join('\n');
  };
  return { client, call, text };
}

test('over HTTP', async (t) => {
  const session = await asBackend('POST', '/sessions', { policy: 'p' });
  const { client, call, text } = await connect(t, overHTTP(session.token));
  const { tools } = await client.listTools();
  assert.deepEqual(tools.map((tool) => tool.name).sort(), ['ask_for_access', 'check_approval', 'edit_file', 'list_files', 'read_file', 'run_code', 'run_command', 'write_file']);

  assert.equal(await text('run_command', { command: 'echo é; exit 3' }, true), 'é\n[Exit code 3]');
  assert.match(await text('run_command', { command: 'sleep 95', timeout_seconds: 0.1 }, true), /timed out/);
  assert.match(await text('run_command', { command: 'true', timeout_seconds: -1 }, true), /timeout_seconds/);
  const long = await text('run_command', { command: 'seq 500000 | tee long' });
  assert.ok(long.length < 26_000 && /^1\n2\n[^]*bytes are left out[^]*500000\n\[Exit code 0]$/.test(long));

  await text('run_code', { code: 'x = 6' });
  assert.equal(await text('run_code', { code: 'x * 7' }), '42');
  assert.match(await text('run_code', { code: 'x', restart: true }, true), /NameError/);
  const png = "const png = Buffer.from('89504e470d0a1a0a', 'hex'); require('fs').writeFileSync('p.png', png); png";
  assert.equal((await call('run_code', { language: 'javascript', code: png })).content[1].mimeType, 'image/png');
  assert.equal((await call('read_file', { path: 'p.png' })).content[0].type, 'image');

  await text('write_file', { path: 'd/a', content: 'one\r\ntwo two\r\n' });
  assert.match(await text('edit_file', { path: 'd/a', old_text: 'two', new_text: '2' }, true), /2 times/);
  await text('edit_file', { path: 'd/a', old_text: 'one', new_text: '$1' });
  assert.equal(await text('read_file', { path: 'd/a' }), '$1\r\ntwo two\r\n');
  assert.equal(await text('read_file', { path: 'long', first_line: 400000, lines: 2 }), '400000\n400001\n[There is more. Read on with first_line 400002.]');
  assert.ok((await text('read_file', { path: 'long' })).length < 26_000);
  assert.match(await text('read_file', { path: '/bin/true' }, true), /neither text nor an image/);
  assert.equal(await text('list_files', { path: 'd' }), 'a (13 bytes)\n');
  // Past a tenant's eight at once, edits wait, and a refused one gives up its turn.
  await text('run_command', { command: 'mkdir many; for i in $(seq 0 19); do echo old >many/$i; done' });
  await Promise.all(Array.from({ length: 20 }, (_, i) => text('edit_file', { path: `many/${i}`, old_text: i < 10 ? 'absent' : 'old', new_text: 'new' }, i < 10)));
  assert.match(await text('run_command', { command: 'cat many/* | sort | uniq -c' }), /10 new\s+10 old/);

  const fetching = { command: 'curl -fs https://other.test/guide' };
  const [, request] = (await text('run_command', fetching, true)).match(/Blocked by the sandbox's policy: (GET \S+) .*call ask_for_access/);
  const idIn = (words) => words.match(/check_approval with the id (\w+)/)[1];
  let id = idIn(await text('ask_for_access', { request, reason: 'the guide is there' }));
  assert.match(await text('check_approval', { id, wait_seconds: 0 }), /Not decided yet/);
  await native('POST', `/approvals/${id}/approve`, {});
  assert.match(await text('check_approval', { id }), /^Approved/);
  assert.equal(await text('run_command', fetching), 'ok\n[Exit code 0]');

  id = idIn(await text('run_command', { command: 'rm -rf d' }, true));
  const decided = text('check_approval', { id });
  await native('POST', `/approvals/${id}/deny`, { reason: 'keep it' });
  assert.match(await decided, /refused it: .*keep it/);
  assert.match(await text('list_files', {}), /^d\/$/m);

  const other = await asBackend('POST', '/sessions', {});
  assert.match(await (await connect(t, overHTTP(session.token, `?session=${other.id}`))).text('run_command', { command: 'true' }, true), /no such session/);
  await assert.rejects(connect(t, overHTTP(BULKHEAD_API_KEY)), /takes a task token/);
  await asBackend('DELETE', `/sessions/${session.id}`);
  await assert.rejects(call('run_command', { command: 'true' }), /unauthenticated/);
});

test('a task with no session gets one', async (t) => {
  const task = await asBackend('POST', '/tasks', { purpose: 'chat', policy: 'p' });
  const { text } = await connect(t, overHTTP((await asBackend('POST', `/tasks/${task.id}/tokens`, {})).token));
  const first = await Promise.all([1, 2].map(() => text('run_command', { command: 'curl -s https://pay.test/' })));
  assert.deepEqual(first.map((words) => [words.startsWith('ok'), words.includes('A new sandbox')]).sort(), [[true, false], [true, true]]);
});

test('a session is replaced only if that undoes nothing', async (t) => {
  for (const [path, body] of [[], ['narrow', 'rules: [{effect: deny, host: pay.test}]'], ['kill', { reason: 'a test', mode: 'destroy' }]]) {
    const task = await asBackend('POST', '/tasks', { purpose: 'chat', policy: 'p' });
    const { text } = await connect(t, overHTTP((await asBackend('POST', `/tasks/${task.id}/tokens`, {})).token));
    await text('run_command', { command: 'true' });
    const [{ id }] = (await native('GET', `/sessions?task_id=${task.id}`)).items;
    if (path) await native('POST', `/sessions/${id}/${path}`, body);
    if (path !== 'kill') await native('POST', `/sessions/${id}/pause`, { keep_seconds: 1 });
    await eventually(async () => (await native('GET', `/sessions/${id}`)).ended_at);
    assert.match(await text('run_command', { command: 'true' }, Boolean(path)), path ? /has been stopped/ : /A new sandbox/);
  }
});

test('on standard input and output', async (t) => {
  const serve = (label) => connect(t, new StdioClientTransport({
    command: BULKHEAD_PROGRAM, args: ['mcp', '--policy', 'p', '--label', `mcp=${label}`], env: { BULKHEAD_URL, BULKHEAD_API_KEY }, stderr: 'ignore',
  }));
  const sessionOf = async (label) => (await native('GET', `/sessions?label=mcp%3D${label}`)).items[0];
  const { client, text } = await serve('left');
  assert.match(client.getInstructions(), /sandbox/);
  assert.equal(await text('run_command', { command: 'curl -s https://pay.test/' }), 'ok\n[Exit code 0]');
  await client.close();
  await eventually(async () => (await sessionOf('left')).end_reason === 'deleted');

  const killed = await serve('killed');
  await native('POST', `/sessions/${(await sessionOf('killed')).id}/kill`, { reason: 'a test', mode: 'destroy' });
  assert.match(await killed.text('run_command', { command: 'true' }, true), /has been stopped.*tell the user/);
});
