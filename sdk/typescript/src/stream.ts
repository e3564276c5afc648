import { StringDecoder } from 'node:string_decoder';
import { BulkheadError, OutputGapError, StreamBrokenError, hasCode, isTransient } from './errors.js';
import type { Api } from './generated/api.js';
import type { Event, ExecResult } from './generated/schema.js';
import type { Lines } from './lines.js';
import { Process } from './process.js';
import { sleep, unlessSilent } from './time.js';

/** A piece of output. A character that is split between two pieces is in the `text` of the second. */
export interface Output {
  type: 'stdout' | 'stderr';
  data: Buffer;
  text: string;
}

/** Any other event of a stream: a gap, the exit, or what a cell gives. */
export interface Notice extends Omit<Event, 'data' | 'error' | 'pid' | 'process_id'> {
  type: Exclude<Event['type'], Output['type'] | 'start' | 'heartbeat' | 'error'>;
}

export type StreamEvent = Output | Notice;

export interface Listeners {
  onStdout?: (text: string) => unknown;
  onStderr?: (text: string) => unknown;
}

// How long a stream that has broken is sought again.
const resumeFor = 60_000;
// In characters, of each output. A workload must not be able to fill the client's memory.
export const mostKept = 16 << 20;

/**
 * A command's output as it is written. It re-attaches by itself if the connection breaks.
 * Leaving a loop over it lets go of the connection, and the next loop goes on from there.
 */
export class Stream extends Process implements AsyncIterable<StreamEvent> {
  readonly #api: Api;
  readonly #closing = new AbortController();
  readonly #signals = [this.#closing.signal];
  readonly #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  #lines: Lines<Event> | undefined;
  #offset: number;

  constructor(api: Api, sessionId: string, id: string, lines: Lines<Event>, { offset = 0, signal }: { offset?: number; signal?: AbortSignal } = {}) {
    super(api, sessionId, id);
    this.#api = api;
    this.#lines = lines;
    this.#offset = offset;
    if (signal) this.#signals.push(signal);
  }

  /** How far the output has been read, in bytes of both outputs together. */
  get offset(): number {
    return this.#offset;
  }

  async #attach(): Promise<Lines<Event>> {
    const silence = new AbortController();
    const attaching = this.#api.attach(this.sessionId, this.id, { offset: this.#offset, signal: AbortSignal.any([...this.#signals, silence.signal]) });
    return unlessSilent(attaching, (reason) => { silence.abort(new StreamBrokenError(reason.message)); });
  }

  async #resume(): Promise<Lines<Event>> {
    for (const deadline = performance.now() + resumeFor; ;) {
      await sleep(250, AbortSignal.any(this.#signals));
      try {
        return await this.#attach();
      } catch (error) {
        if (!isTransient(error)) throw error;
        if (performance.now() > deadline) throw new StreamBrokenError('the stream broke, and could not be resumed', { cause: error });
      }
    }
  }

  async *#unbroken(): AsyncGenerator<Event, never> {
    for (this.#lines ??= await this.#attach(); ; this.#lines = await this.#resume()) {
      try {
        yield* this.#lines;
      } catch (error) {
        if (!(error instanceof StreamBrokenError) && !hasCode(error, 'worker_unavailable')) throw error;
      } finally {
        this.#lines = undefined;
      }
    }
  }

  /** The last event is the exit, unless the stream is closed first. */
  async *[Symbol.asyncIterator](): AsyncGenerator<StreamEvent, void> {
    try {
      for await (const { type, data = '', ...event } of this.#unbroken()) {
        this.#offset = Math.max(this.#offset, event.offset ?? 0);
        if (type === 'stdout' || type === 'stderr') {
          const bytes = Buffer.from(data, 'base64');
          yield { type, data: bytes, text: this.#decoders[type].write(bytes) };
        } else if (type !== 'start' && type !== 'heartbeat' && type !== 'error') {
          if (type === 'gap' || type === 'exit') yield* this.#unfinishedCharacters();
          yield { type, ...event };
          if (type === 'exit') return;
        }
      }
    } catch (error) {
      if (!this.#closing.signal.aborted) throw error;
    }
  }

  *#unfinishedCharacters(): Generator<Output, void> {
    for (const type of ['stdout', 'stderr'] as const) {
      const text = this.#decoders[type].end();
      if (text) yield { type, data: Buffer.alloc(0), text };
    }
  }

  /** Reads to the exit. Listeners get all of the output, and the result its first 16 Mi characters. */
  wait(listeners?: Listeners): Promise<ExecResult> {
    return this.gather(listeners);
  }

  protected async gather({ onStdout, onStderr }: Listeners = {}, onNotice?: (event: Notice) => unknown): Promise<ExecResult> {
    const kept = { process_id: this.id, stdout: '', stderr: '', truncated: false };
    let missing = 0;
    for await (const event of this) {
      if ('text' in event) {
        const room = mostKept - kept[event.type].length;
        kept[event.type] += event.text.slice(0, room);
        kept.truncated ||= event.text.length > room;
        if (event.text) await (event.type === 'stdout' ? onStdout : onStderr)?.(event.text);
      } else if (event.exit) {
        if (missing > 0) throw new OutputGapError(missing, { ...kept, ...event.exit, truncated: true });
        return { ...kept, ...event.exit };
      } else {
        missing += event.missing ?? 0;
        await onNotice?.(event);
      }
    }
    throw new BulkheadError('the stream was closed before the command exited');
  }

  /** Stops reading, and leaves the command running. */
  close(): void {
    this.#closing.abort();
    this.#lines?.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

/** The ID of the command whose stream has just been opened. */
export async function startedProcess(lines: Lines<Event>): Promise<string> {
  const { process_id: id } = await lines.peek();
  if (id) return id;
  lines.close();
  throw new StreamBrokenError('the stream did not begin with a start event');
}
