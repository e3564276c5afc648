import { createReadStream } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { BulkheadError } from '../errors.js';
import { blockSize, encode, kinds, padding, quote, toBytes, type Header } from './header.js';

async function* content(path: Buffer, { name, size }: Header): AsyncGenerator<Buffer, void> {
  if (size === 0) return;
  const file = createReadStream(path, { end: size - 1 });
  yield* file as AsyncIterable<Buffer>;
  if (file.bytesRead < size) throw new BulkheadError(`${quote(name)} shrank while it was being read`);
  yield Buffer.alloc(padding(size));
}

/** A directory's contents as a tar archive. Links are stored, not followed. Sockets, pipes and devices are left out. */
export async function* pack(directory: string): AsyncGenerator<Buffer, void> {
  const locate = (name: string) => Buffer.concat([Buffer.from(`${directory}/`), toBytes(name)]);
  // The first name of each file that has several.
  const linked = new Map<string, string>();

  async function* walk(parent: string): AsyncGenerator<Buffer, void> {
    for (const child of (await readdir(locate(parent), 'latin1')).sort()) {
      const name = parent + child;
      const path = locate(name);
      const info = await lstat(path, { bigint: true });
      const header = { kind: kinds.file, name, link: '', size: 0, mode: Number(info.mode) & 0o777, modified: Number(info.mtimeMs) / 1000 };
      const inode = [info.dev, info.ino].join();
      const first = linked.get(inode);
      if (info.isDirectory()) {
        yield encode({ ...header, kind: kinds.directory, name: `${name}/` });
        yield* walk(`${name}/`);
      } else if (info.isSymbolicLink()) {
        yield encode({ ...header, kind: kinds.symlink, link: await readlink(path, 'latin1') });
      } else if (first !== undefined) {
        yield encode({ ...header, kind: kinds.hardLink, link: first });
      } else if (info.isFile()) {
        if (info.nlink > 1) linked.set(inode, name);
        header.size = Number(info.size);
        yield encode(header);
        yield* content(path, header);
      }
    }
  }

  yield* walk('');
  yield Buffer.alloc(2 * blockSize);
}
