import { Duplex } from 'node:stream';
import type { Socket } from './socket.js';

// Data is binary. This, the one text message, ends a direction.
const endOfInput = 'eof';

/** A TCP connection over a WebSocket. Its output ends only when the other side ends it; anything else is an error. */
export function tunnel(socket: Socket): Duplex {
  const send = (message: string | Buffer, done: (error?: Error) => void) => {
    socket.send(message).then(() => { done(); }, done);
  };
  const connection: Duplex = new Duplex({
    read() {
      socket.receive().then(
        (message) => connection.push(typeof message === 'string' ? null : message),
        (error: unknown) => connection.destroy(error as Error),
      );
    },
    write(chunk: Buffer, _, done) {
      send(chunk, done);
    },
    final(done) {
      // The server hangs up once its output has ended, and what it sent before that is still to be read.
      send(endOfInput, () => { done(); });
    },
    destroy(error, done) {
      socket.close();
      done(error);
    },
  });
  return connection;
}
