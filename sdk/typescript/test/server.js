import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { Client } from 'bulkhead-sandbox';

export const json = (body, status = 200) => (reply) => reply.writeHead(status).end(JSON.stringify(body));
export const problem = (status, code, more) => json({ status, code, detail: code, retryable: false, ...more }, status);
export const hangUp = (reply) => reply.destroy();
export const running = json({ id: 's', state: 'running', started_at: '2026-01-01T00:00:00Z' });

/** Sends events and stays open. */
export const events = (...all) => (reply) => reply.write(all.map((event) => `${JSON.stringify(event)}\n`).join(''));
export const lastEvents = (...all) => (reply) => {
  events(...all)(reply);
  reply.end();
};

/** A server that gives these replies in turn, and keeps the requests. */
export async function scripted(t, ...replies) {
  const requests = [];
  const server = createServer(async (request, reply) => {
    const body = await text(request).catch(() => undefined);
    requests.push({ line: `${request.method} ${request.url}`, headers: request.headers, body });
    (replies.shift() ?? problem(500, 'unscripted'))(reply);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${server.address().port}`;
  return { url, requests, client: new Client({ url, token: 'key' }) };
}
