import { ArchiveError, StreamBrokenError, describe } from '../errors.js';
import { blockSize, decode, decodePax, kinds, padding, untilNul, type Header } from './header.js';

// These bound the work and the memory that one archive can ask for.
const mostHeaders = 1_000_000;
const largestExtension = 1 << 20;

class Cursor {
  position = 0;
  readonly #chunks: AsyncIterator<Buffer, undefined>;
  #rest: Buffer = Buffer.alloc(0);

  constructor(source: AsyncIterable<Buffer, undefined>) {
    this.#chunks = source[Symbol.asyncIterator]();
  }

  async *until(end: number): AsyncGenerator<Buffer, void> {
    while (this.position < end) {
      if (this.#rest.length === 0) this.#rest = await this.#next();
      const piece = this.#rest.subarray(0, end - this.position);
      this.#rest = this.#rest.subarray(piece.length);
      this.position += piece.length;
      yield piece;
    }
  }

  async #next(): Promise<Buffer> {
    const { value } = await this.#chunks.next().catch((cause: unknown) => {
      throw new StreamBrokenError(`the archive broke off: ${describe(cause)}`, { cause });
    });
    if (!value) throw new ArchiveError('the archive is not whole');
    return value;
  }

  async take(size: number): Promise<Buffer> {
    const pieces = [];
    for await (const piece of this.until(this.position + size)) pieces.push(piece);
    return Buffer.concat(pieces);
  }

  async skipTo(end: number): Promise<void> {
    while (this.position < end) await this.take(Math.min(end - this.position, largestExtension));
  }
}

const extensions: Partial<Record<string, (content: Buffer) => Partial<Header>>> = {
  [kinds.pax]: decodePax,
  [kinds.paxGlobal]: () => ({}),
  [kinds.longName]: (content) => ({ name: untilNul(content) }),
  [kinds.longLink]: (content) => ({ link: untilNul(content) }),
};

/** Yields a tar archive's entries. Each one's content can be read until the next is asked for. */
export async function* entries(archive: AsyncIterable<Buffer, undefined>): AsyncGenerator<[Header, AsyncIterable<Buffer>], void> {
  const cursor = new Cursor(archive);
  let extended: Partial<Header> = {};
  for (let count = 0; count < mostHeaders; count++) {
    const block = await cursor.take(blockSize);
    if (block.every((byte) => byte === 0)) return;
    const own = decode(block);
    const extension = extensions[own.kind];
    const header = extension ? own : { ...own, ...extended };
    if (!Number.isSafeInteger(header.size) || header.size < 0 || (extension && header.size > largestExtension)) {
      throw new ArchiveError(`an entry claims the size ${String(header.size)}`);
    }
    const end = cursor.position + header.size;
    extended = extension ? { ...extended, ...extension(await cursor.take(header.size)) } : {};
    if (!extension) yield [header, cursor.until(end)];
    await cursor.skipTo(end + padding(header.size));
  }
  throw new ArchiveError(`the archive has more than ${String(mostHeaders)} entries`);
}
