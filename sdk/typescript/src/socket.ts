import type { Agent } from 'node:http';
import { Readable } from 'node:stream';
import WebSocket from 'ws';
import { StreamBrokenError, describe } from './errors.js';
import { readProblem, unreachable } from './http.js';
import { abortUntilClosed } from './time.js';

/** A WebSocket that is read at its reader's pace. A text message is a string, and a binary one a Buffer. */
export class Socket {
  readonly #socket: WebSocket;
  readonly #signal: AbortSignal | undefined;
  readonly #messages: AsyncIterator<string | Buffer, undefined>;
  #failure: Error | undefined;

  private constructor(socket: WebSocket, signal?: AbortSignal) {
    this.#socket = socket;
    this.#signal = signal;
    const messages = new Readable({ objectMode: true, read: () => { this.#socket.resume(); } });
    this.#messages = messages[Symbol.asyncIterator]();
    this.#socket.on('message', (data: Buffer, binary) => {
      if (!messages.push(binary ? data : data.toString())) this.#socket.pause();
    });
    this.#socket.on('error', (error) => { this.#failure ??= error; });
    this.#socket.on('close', () => messages.push(null));
    abortUntilClosed(this.#socket, signal, () => { this.destroy(); });
  }

  static open(url: URL, headers: Record<string, string>, agent?: Agent, signal?: AbortSignal): Promise<Socket> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const socket = new WebSocket(url, { headers, agent, perMessageDeflate: false });
      // Listening starts now, since the first message can arrive with the handshake.
      const opened = new Socket(socket, signal);
      socket.on('open', () => { resolve(opened); });
      socket.on('error', (cause) => { reject(signal?.aborted ? signal.reason as Error : unreachable(url, cause)); });
      socket.on('unexpected-response', (_, reply) => {
        void readProblem(reply, signal).then(reject, reject).finally(() => { socket.terminate(); });
      });
    });
  }

  /** Waits for a message. It throws a StreamBrokenError once the connection has ended. */
  async receive(): Promise<string | Buffer> {
    const { value } = await this.#messages.next();
    this.#signal?.throwIfAborted();
    if (value === undefined) throw broken(this.#failure ?? 'it was closed');
    return value;
  }

  /** Returns once the message has been handed to the network. */
  send(message: string | Uint8Array): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#socket.send(message, (cause) => {
        if (cause) reject(broken(cause));
        else resolve();
      });
    });
  }

  /** Closes in good order, after what has been sent. */
  close(): void {
    this.#socket.close(1000);
    // A paused socket would never see the other end's answer.
    this.#socket.removeAllListeners('message').resume();
  }

  /** Closes at once. */
  destroy(reason?: Error): void {
    this.#failure ??= reason;
    this.#socket.terminate();
  }
}

function broken(cause: unknown): StreamBrokenError {
  return new StreamBrokenError(`the connection broke: ${describe(cause)}`, { cause });
}
