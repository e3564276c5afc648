import { StreamBrokenError, errorFor } from './errors.js';
import type { Event, Exit, TTYSize } from './generated/schema.js';
import type { Socket } from './socket.js';
import { unlessSilent } from './time.js';

const largestMessage = 64 << 10;

async function receive(socket: Socket): Promise<Buffer | Event> {
  const message = await unlessSilent(socket.receive(), (reason) => { socket.destroy(reason); });
  if (typeof message !== 'string') return message;
  const event = JSON.parse(message) as Event;
  if (event.error) {
    socket.destroy();
    throw errorFor(event.error);
  }
  return event;
}

/** A connection to a command's terminal. A loop over it yields what it shows, and can be left and taken up again. */
export class Terminal implements AsyncIterable<Buffer> {
  /** Set once a loop has read to the end. */
  exit: Exit | undefined;
  readonly #socket: Socket;
  #closed = false;

  private constructor(socket: Socket, readonly processId: string) {
    this.#socket = socket;
  }

  static async over(socket: Socket): Promise<Terminal> {
    const start = await receive(socket);
    if ('process_id' in start && start.process_id) return new Terminal(socket, start.process_id);
    socket.destroy();
    throw new StreamBrokenError('the terminal did not begin with a start event');
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer, void> {
    while (!this.#closed) {
      const message = await receive(this.#socket).catch((error: unknown) => {
        if (!this.#closed) throw error;
      });
      if (Buffer.isBuffer(message)) {
        yield message;
      } else if (message?.exit) {
        this.exit = message.exit;
        this.close();
      }
    }
  }

  /** Types on the terminal. */
  async write(input: string | Uint8Array): Promise<void> {
    const bytes = Buffer.from(input);
    for (let at = 0; at < bytes.length; at += largestMessage) await this.#socket.send(bytes.subarray(at, at + largestMessage));
  }

  resize(size: TTYSize): Promise<void> {
    return this.#socket.send(JSON.stringify({ type: 'resize', ...size }));
  }

  /** Hangs up. A command that was joined by its process_id keeps running. */
  close(): void {
    this.#closed = true;
    this.#socket.destroy();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
