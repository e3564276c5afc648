import { randomUUID } from 'node:crypto';
import type { Agent, IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import { isWhole, target, type Call } from './call.js';
import { ApprovalRequiredError, ConnectionFailedError } from './errors.js';
import { exchange, readAll, readJSON, readProblem } from './http.js';
import { Lines } from './lines.js';
import { List, type Page } from './list.js';
import { Socket } from './socket.js';
import { sleep } from './time.js';

export interface Connection {
  url: string;
  token: string;
  tenant?: string;
  agent?: Agent;
  /** Returns when a call that a gate holds is to be made again. */
  waitOut?: (held: ApprovalRequiredError, signal?: AbortSignal) => Promise<void>;
}

const attempts = 3;

/** Makes calls, with their retries and holds. It has a method for each kind of reply. */
export class Transport {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  json<T>(call: Call): Promise<T> {
    return this.#send(call, (reply) => readJSON<T>(reply, call.options?.signal));
  }

  async empty(call: Call): Promise<void> {
    await this.#send(call, (reply) => readAll(reply, call.options?.signal));
  }

  bytes(call: Call): Promise<Readable> {
    return this.#send(call, (reply) => Promise.resolve(reply));
  }

  lines<T extends object>(call: Call): Promise<Lines<T>> {
    return this.#send(call, async (reply) => {
      const lines = new Lines<T>(reply, call.options?.signal);
      // Until the first event names the command, sending the call again is the only way back to it.
      if (call.keyed) await lines.peek();
      return lines;
    });
  }

  list<T>(call: Call): List<T> {
    return new List((cursor) => {
      const options = { limit: 200, ...call.options, ...(cursor && { cursor }) };
      return this.json<Page<T>>({ ...call, options });
    });
  }

  socket(call: Call): Promise<Socket> {
    const { url, agent } = this.#connection;
    return this.#pastHolds(call, () => Socket.open(new URL(url + target(call)), this.#headers(), agent, call.options?.signal));
  }

  #headers(): Record<string, string> {
    const { token, tenant } = this.#connection;
    return { Authorization: `Bearer ${token}`, ...(tenant && { 'Bulkhead-Tenant': tenant }) };
  }

  // The call is made again whatever the decision, and so gets the server's own word for it.
  async #pastHolds<T>(call: Call, attempt: () => Promise<T>): Promise<T> {
    const { waitOut } = this.#connection;
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        if (!(error instanceof ApprovalRequiredError) || !waitOut || !isWhole(call.body)) throw error;
        await waitOut(error, call.options?.signal);
      }
    }
  }

  #send<T>(call: Call, read: (reply: IncomingMessage) => Promise<T>): Promise<T> {
    return this.#pastHolds(call, () => this.#withRetries(call, read));
  }

  async #withRetries<T>(call: Call, read: (reply: IncomingMessage) => Promise<T>): Promise<T> {
    const { method, options: { signal, idempotencyKey } = {} } = call;
    const { url, agent } = this.#connection;
    const body = call.json ? JSON.stringify(call.json) : call.body;
    const headers = this.#headers();
    if (body !== undefined) headers['Content-Type'] = call.media ?? 'application/json';
    if (call.keyed) headers['Idempotency-Key'] = idempotencyKey ?? randomUUID();
    const repeatable = method === 'GET' || call.keyed === true || call.repeatable === true;

    for (let attempt = 1; ; attempt++) {
      try {
        const reply = await exchange(new URL(url + target(call)), { method, headers, body, agent, signal });
        if ((reply.statusCode ?? 0) >= 300) throw await readProblem(reply, signal);
        return await read(reply);
      } catch (error) {
        if (!(error instanceof ConnectionFailedError) || !repeatable || attempt === attempts) throw error;
        await sleep(attempt * 100, signal);
      }
    }
  }
}
