import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as turn } from 'node:timers/promises';
import { KilledError, OutputGapError, StreamBrokenError } from 'bulkhead-sandbox';
import { events, lastEvents, problem, running, scripted } from './server.js';

const start = { type: 'start', process_id: 'p' };
const exit = { type: 'exit', exit: { exit_code: 0 } };
const stdout = (bytes, offset) => ({ type: 'stdout', data: Buffer.from(bytes).toString('base64'), offset });

async function streaming(t, replies, options) {
  const { client, requests } = await scripted(t, running, ...replies);
  const stream = await (await client.openSession('s')).execStream('command', options);
  return { stream, lastCall: () => requests.at(-1).line };
}

test('a stream that ends before its start is sent again', async (t) => {
  const { stream } = await streaming(t, [lastEvents(), lastEvents(start, stdout('a', 1), exit)]);
  assert.equal((await stream.wait()).stdout, 'a');
});

test('a stream outlasts a worker that is away, and not a kill', async (t) => {
  const away = { status: 503, code: 'worker_unavailable', retryable: true };
  const { stream, lastCall } = await streaming(t, [
    lastEvents(start, stdout('a', 1), { type: 'error', error: away }), problem(503, away.code, away), problem(409, 'session_ended', { end_reason: 'killed' }),
  ]);
  await assert.rejects(stream.wait(), KilledError);
  assert.equal(lastCall(), 'GET /v1/sessions/s/processes/p/output?offset=1');
});

test('a silent stream is re-attached', async (t) => {
  const { stream } = await streaming(t, [events(start), lastEvents(start, stdout('late', 4), exit)]);
  const timers = t.mock.method(globalThis, 'setTimeout');
  const waiting = stream.wait();
  await turn();
  const [expire, after] = timers.mock.calls.at(-1).arguments;
  assert.equal(after, 30_000);
  expire();
  assert.equal((await waiting).stdout, 'late');
});

test('lost output is an error that has the result', async (t) => {
  const { stream } = await streaming(t, [lastEvents(start, stdout([0xe2], 1), { type: 'gap', missing: 7, offset: 8 }, stdout('end', 11), exit)]);
  const error = await stream.wait().catch((thrown) => thrown);
  assert.ok(error instanceof OutputGapError);
  assert.deepEqual([error.missing, error.result.stdout, error.result.exit_code], [7, '\ufffdend', 0]);
});

test('a flood reaches the listener, and is not all kept', async (t) => {
  const flood = Array.from({ length: 17 }, (_, i) => stdout(Buffer.alloc(1 << 20, 'y'), (i + 1) << 20));
  const { stream } = await streaming(t, [lastEvents(start, ...flood, exit)]);
  let heard = 0;
  const result = await stream.wait({ onStdout: (text) => (heard += text.length) });
  assert.deepEqual([heard, result.stdout.length, result.truncated], [17 << 20, 16 << 20, true]);
});

test('a loop that was left is taken up at its offset', async (t) => {
  const { stream, lastCall } = await streaming(t, [events(start, stdout('a', 1), stdout('b', 2)), lastEvents(start, stdout('b', 2), exit)]);
  for await (const event of stream) if (event.text === 'a') break;
  assert.equal((await stream.wait()).stdout, 'b');
  assert.match(lastCall(), /offset=1$/);
});

test('closing a stream, or its signal, ends a wait', async (t) => {
  const stop = new AbortController();
  const aborted = await streaming(t, [events(start, stdout('a', 1))], { signal: stop.signal });
  await assert.rejects(aborted.stream.wait({ onStdout: () => stop.abort(new RangeError()) }), RangeError);
  const { stream, lastCall } = await streaming(t, [events(start)]);
  setImmediate(() => stream.close());
  await assert.rejects(stream.wait(), /closed before the command exited/);
  assert.match(lastCall(), /^POST/);
});

test('events resume at their cursor', async (t) => {
  const record = (index) => ({ type: 'record', record: { index }, cursor: String(index) });
  const { client, requests } = await scripted(t, lastEvents(record(1), { type: 'heartbeat', cursor: '5' }), events(record(6)));
  const indexes = [];
  for await (const { index } of client.followRecords()) if (indexes.push(index) === 2) break;
  assert.deepEqual([indexes, requests[1].line], [[1, 6], 'GET /v1/events/stream?cursor=5']);
});

test('a watch that stops is an error', async (t) => {
  const { client } = await scripted(t, running, lastEvents({ type: 'ready' }, { type: 'heartbeat' }));
  const watcher = await (await client.openSession('s')).files.watch('.');
  await assert.rejects(watcher[Symbol.asyncIterator]().next(), StreamBrokenError);
});
