import http, { type Agent, type IncomingMessage, type OutgoingHttpHeaders } from 'node:http';
import https from 'node:https';
import { Readable } from 'node:stream';
import { isWhole, type Bytes } from './call.js';
import { ConnectionFailedError, describe, errorFor, type BulkheadError } from './errors.js';
import type { Problem } from './generated/schema.js';
import { abortUntilClosed } from './time.js';

export interface Exchange {
  method: string;
  headers: OutgoingHttpHeaders;
  body?: Bytes;
  agent?: Agent;
  signal?: AbortSignal;
}

export function serverURL(url: string): string {
  if (!URL.canParse(url) || !/^https?:\/\/[^/?#]+[^?#]*$/i.test(url)) {
    throw new TypeError(`${JSON.stringify(url)} is not a server URL such as http://127.0.0.1:7700`);
  }
  return url.replace(/\/+$/, '');
}

/** Sends one request, and returns when its reply begins. Node's fetch would give up on a command after five minutes. */
export function exchange(url: URL, { body, signal, ...options }: Exchange): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = (url.protocol === 'https:' ? https : http).request(url, options);
    const abandon = (reason: Error) => {
      reject(reason);
      request.destroy();
    };
    abortUntilClosed(request, signal, () => { abandon(signal?.reason as Error); });
    request.on('error', (cause) => { reject(unreachable(url, cause)); });
    request.on('response', (reply) => {
      // A refusal can come before the whole body has been sent.
      reply.once('close', () => request.writableEnded || request.destroy());
      resolve(reply);
    });
    if (isWhole(body)) {
      request.end(body);
    } else {
      const source = Readable.from(body, { objectMode: false }).on('error', abandon);
      source.pipe(request).once('close', () => source.destroy());
    }
  });
}

export function unreachable(url: URL, cause: unknown): ConnectionFailedError {
  return new ConnectionFailedError(`no reply from ${url.host}: ${describe(cause)}`, { cause });
}

/** Reads a body to its end, or until it has more than `limit` bytes. */
export async function readAll(body: Readable, signal?: AbortSignal, limit = Infinity): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of body as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      if ((size += chunk.length) > limit) break;
    }
  } catch (cause) {
    signal?.throwIfAborted();
    throw new ConnectionFailedError(`the reply broke off: ${describe(cause)}`, { cause });
  }
  return Buffer.concat(chunks);
}

function unexpected({ statusCode, statusMessage }: IncomingMessage, body: string): ConnectionFailedError {
  return new ConnectionFailedError(`the server answered ${[statusCode, statusMessage].join(' ')}: ${JSON.stringify(body.slice(0, 200))}`);
}

export async function readJSON<T>(reply: IncomingMessage, signal?: AbortSignal, limit?: number): Promise<T> {
  const body = (await readAll(reply, signal, limit)).toString();
  try {
    return JSON.parse(body) as T;
  } catch {
    throw unexpected(reply, body);
  }
}

/** The error for a reply that is no success. */
export async function readProblem(reply: IncomingMessage, signal?: AbortSignal): Promise<BulkheadError> {
  const problem = await readJSON<Partial<Problem> | null>(reply, signal, 64 << 10);
  return typeof problem?.code === 'string' ? errorFor(problem as Problem) : unexpected(reply, JSON.stringify(problem));
}
