import { isWhole, type Bytes, type CallOptions } from './call.js';
import { hasCode } from './errors.js';
import type { Api, GetResultOptions } from './generated/api.js';
import type * as schema from './generated/schema.js';

const largestWrite = 256 << 10;

/** A command in a session, running or finished. */
export class Process {
  readonly #api: Api;

  constructor(api: Api, readonly sessionId: string, readonly id: string) {
    this.#api = api;
  }

  get(options?: CallOptions): Promise<schema.Process> {
    return this.#api.getProcess(this.sessionId, this.id, options);
  }

  /** A finished command's exit status and the start of its output, even after its session has ended. */
  getResult(options?: GetResultOptions): Promise<schema.ExecResult> {
    return this.#api.getResult(this.sessionId, this.id, options);
  }

  /** Sends a signal, such as SIGTERM, to the command's whole process tree. */
  signal(signal: string, options?: CallOptions): Promise<void> {
    return this.#api.signal(this.sessionId, this.id, { signal }, options);
  }

  resize(size: schema.TTYSize, options?: CallOptions): Promise<void> {
    return this.#api.resize(this.sessionId, this.id, size, options);
  }

  /** Writes to a command that was started with stdin_open or a tty. */
  async write(input: Bytes, options?: CallOptions): Promise<void> {
    // Each piece is a call of its own, because input can pause for any time.
    for await (const chunk of isWhole(input) ? [input] : input) {
      const bytes = Buffer.from(chunk);
      for (let at = 0; at < bytes.length; at += largestWrite) {
        await this.#api.writeStdin(this.sessionId, this.id, bytes.subarray(at, at + largestWrite), options);
      }
    }
  }

  /** Writes the last of the input, and ends it. A command that has stopped reading is no error. */
  async end(input: Bytes = '', options?: CallOptions): Promise<void> {
    try {
      await this.write(input, options);
      await this.#api.writeStdin(this.sessionId, this.id, '', { ...options, close: true });
    } catch (error) {
      if (!hasCode(error, 'stdin_closed', 'process_finished')) throw error;
    }
  }
}
