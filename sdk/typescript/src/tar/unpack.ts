import { randomUUID } from 'node:crypto';
import type { Stats } from 'node:fs';
import * as fs from 'node:fs/promises';
import { ArchiveError } from '../errors.js';
import { kinds, quote, toBytes, type Header } from './header.js';
import { entries } from './read.js';

const longestName = 4096;

/** Splits a name that must stay inside the target. */
function components(name: string): string[] {
  const parts = name.split('/').filter((part) => part !== '' && part !== '.');
  // Windows also has other separators, drives and devices, and drops a name's last dots and spaces.
  const special = (part: string) => process.platform === 'win32' && /[\\:]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i.test(part);
  if (name.startsWith('/') || parts.some((part) => part === '..' || special(part))) {
    throw new ArchiveError(`${quote(name)} is outside the target`);
  }
  if (name.length > longestName || name.includes('\0')) throw new ArchiveError(`${quote(name)} cannot be a path`);
  return parts;
}

async function find(path: Buffer): Promise<Stats | undefined> {
  try {
    return await fs.lstat(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
    return undefined;
  }
}

async function restore(path: Buffer, { mode, modified }: Pick<Header, 'mode' | 'modified'>): Promise<void> {
  const time = new Date(modified * 1000);
  if (!Number.isNaN(time.getTime())) await fs.utimes(path, time, time);
  await fs.chmod(path, mode);
}

/** A directory that nothing is written outside of. No link in it is ever followed, and no directory replaced. */
class Target {
  readonly #root: Buffer;
  // A directory gets its own mode last, since that mode may forbid writing to it.
  readonly #unfinished = new Map<string, Pick<Header, 'mode' | 'modified'>>();

  constructor(root: string) {
    this.#root = Buffer.from(`${root}/`);
  }

  #path(parts: string[]): Buffer {
    return Buffer.concat([this.#root, toBytes(parts.join('/'))]);
  }

  /** Makes sure that every step of a path is a real directory. */
  async #enter(parts: string[]): Promise<void> {
    for (let depth = 1; depth <= parts.length; depth++) {
      const step = parts.slice(0, depth);
      const found = await find(this.#path(step));
      if (!found) await fs.mkdir(this.#path(step), 0o755);
      else if (!found.isDirectory()) throw new ArchiveError(`${quote(step.join('/'))} is a link or a file, not a directory`);
    }
  }

  /** Makes an entry under a scratch name and renames it, so that it is whole and never written through a link. */
  async #replace(parts: string[], make: (scratch: Buffer) => Promise<void>): Promise<void> {
    const parent = parts.slice(0, -1);
    await this.#enter(parent);
    const scratch = this.#path([...parent, `.bulkhead-${randomUUID()}`]);
    try {
      await make(scratch);
      await fs.rename(scratch, this.#path(parts));
    } finally {
      // Renaming a hard link onto its twin succeeds, and leaves the scratch name too.
      if (await find(scratch)) await fs.unlink(scratch);
    }
  }

  async #linkedFile(header: Header): Promise<Buffer> {
    const parts = components(header.link);
    await this.#enter(parts.slice(0, -1));
    if (!(await find(this.#path(parts)))?.isFile()) throw new ArchiveError(`${quote(header.name)} is a hard link to what is not a file`);
    return this.#path(parts);
  }

  async add(header: Header, content: AsyncIterable<Buffer>): Promise<void> {
    const parts = components(header.name);
    if (parts.length === 0) return;
    switch (header.kind) {
      case kinds.directory:
        await this.#enter(parts);
        this.#unfinished.set(parts.join('/'), { mode: header.mode, modified: header.modified });
        return;
      case kinds.file:
        return this.#replace(parts, async (scratch) => {
          await fs.writeFile(scratch, content, { flag: 'wx', mode: 0o600 });
          await restore(scratch, header);
        });
      case kinds.symlink:
        return this.#replace(parts, (scratch) => fs.symlink(toBytes(header.link), scratch));
      case kinds.hardLink:
        return this.#replace(parts, async (scratch) => fs.link(await this.#linkedFile(header), scratch));
      default:
        throw new ArchiveError(`${quote(header.name)} is not a file, directory or link`);
    }
  }

  async finish(): Promise<void> {
    const childrenFirst = [...this.#unfinished].sort(([a], [b]) => b.length - a.length);
    for (const [name, attributes] of childrenFirst) await restore(this.#path([name]), attributes);
  }
}

/** Extracts a tar archive, which may be hostile, into a directory. Owners and set-ID bits are not restored. */
export async function unpack(archive: AsyncIterable<Buffer, undefined>, directory: string): Promise<void> {
  await fs.mkdir(directory, { recursive: true });
  const target = new Target(await fs.realpath(directory));
  for await (const [header, content] of entries(archive)) await target.add(header, content);
  await target.finish();
}
