import type { Readable } from 'node:stream';
import { StreamBrokenError, describe, errorFor } from './errors.js';
import type { Problem } from './generated/schema.js';
import { unlessSilent } from './time.js';

async function* parse(body: Readable): AsyncGenerator<unknown, undefined> {
  let partial = '';
  for await (const chunk of body.setEncoding('utf8') as AsyncIterable<string>) {
    for (const [i, piece] of chunk.split('\n').entries()) {
      if (i > 0) yield JSON.parse(partial);
      partial = i > 0 ? piece : partial + piece;
    }
  }
  if (partial) throw new Error('it ended in the middle of an event');
}

/** A stream of JSON events, heartbeats included. An error event is thrown, and so is a long silence. */
export class Lines<T extends object> implements AsyncIterable<T> {
  readonly #body: Readable;
  readonly #signal: AbortSignal | undefined;
  readonly #events: AsyncIterator<unknown, undefined>;
  #ahead: T | undefined;
  #closed = false;

  constructor(body: Readable, signal?: AbortSignal) {
    this.#body = body;
    this.#signal = signal;
    this.#events = parse(body);
  }

  /** Waits for an event that must come, and leaves it to be read. */
  async peek(): Promise<T> {
    this.#ahead ??= await this.#read();
    if (!this.#ahead) throw new StreamBrokenError('the stream ended before its first event');
    return this.#ahead;
  }

  async #read(): Promise<T | undefined> {
    let event: (T & { error?: Problem }) | undefined;
    try {
      const next = await unlessSilent(this.#events.next(), (reason) => this.#body.destroy(reason));
      event = next.value as typeof event;
    } catch (cause) {
      this.#signal?.throwIfAborted();
      if (!this.#closed) throw new StreamBrokenError(`the stream broke: ${describe(cause)}`, { cause });
    }
    if (event?.error) {
      this.close();
      throw errorFor(event.error);
    }
    return event;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void> {
    try {
      for (let event; !this.#closed && (event = this.#ahead ?? await this.#read());) {
        this.#ahead = undefined;
        yield event;
      }
    } finally {
      this.close();
    }
  }

  /** Stops reading, which ends a loop over the events. */
  close(): void {
    this.#closed = true;
    this.#body.destroy();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
