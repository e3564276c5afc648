import { realpath } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import type { Bytes, CallOptions } from './call.js';
import { StreamBrokenError } from './errors.js';
import type { Api } from './generated/api.js';
import type { FileEvent, FileInfo } from './generated/schema.js';
import { readAll } from './http.js';
import type { Lines } from './lines.js';
import type { List } from './list.js';
import { pack } from './tar/pack.js';
import { unpack } from './tar/unpack.js';

interface Recursive extends CallOptions {
  recursive?: boolean;
}

/** A session's file system. Relative paths start at the template's working directory. */
export class Files {
  readonly #api: Api;
  readonly #sessionId: string;
  readonly #user: string | undefined;

  constructor(api: Api, sessionId: string, user?: string) {
    this.#api = api;
    this.#sessionId = sessionId;
    this.#user = user;
  }

  /** The file system as another account sees it, which needs sandbox.root. */
  asUser(user: string): Files {
    return new Files(this.#api, this.#sessionId, user);
  }

  #at<Options>(path: string, options: Options) {
    return { ...options, path, user: this.#user };
  }

  /** Streams a file. If the transfer breaks, reading fails; it never ends early. */
  open(path: string, options?: CallOptions): Promise<Readable> {
    return this.#api.readFile(this.#sessionId, this.#at(path, options));
  }

  async read(path: string, options?: CallOptions): Promise<Buffer> {
    return readAll(await this.open(path, options), options?.signal);
  }

  async readText(path: string, options?: CallOptions): Promise<string> {
    return (await this.read(path, options)).toString();
  }

  /** Replaces a file whole or not at all, and makes its parents. With no mode it keeps the old file's, or is 0o644. */
  write(path: string, content: Bytes, { mode, ...options }: CallOptions & { mode?: number } = {}): Promise<FileInfo> {
    return this.#api.writeFile(this.#sessionId, content, this.#at(path, { ...options, mode: mode?.toString(8).padStart(4, '0') }));
  }

  /** Describes a path. A link is described, not followed. */
  stat(path: string, options?: CallOptions): Promise<FileInfo> {
    return this.#api.statFile(this.#sessionId, this.#at(path, options));
  }

  list(path: string, options?: CallOptions): List<FileInfo> {
    return this.#api.listDirectory(this.#sessionId, this.#at(path, options));
  }

  /** Makes a directory and its parents. */
  mkdir(path: string, options?: CallOptions): Promise<FileInfo> {
    return this.#api.makeDirectory(this.#sessionId, this.#at(path, options));
  }

  /** Renames a path, replacing a file that is in the way. */
  move(from: string, to: string, options?: CallOptions): Promise<FileInfo> {
    return this.#api.moveFile(this.#sessionId, this.#at(from, { ...options, to }));
  }

  remove(path: string, options?: Recursive): Promise<void> {
    return this.#api.removeFile(this.#sessionId, this.#at(path, options));
  }

  /** Streams a directory's contents as tar. */
  readArchive(path: string, options?: CallOptions): Promise<Readable> {
    return this.#api.readArchive(this.#sessionId, this.#at(path, options));
  }

  /** Unpacks a tar into a directory. */
  writeArchive(path: string, archive: Bytes, options?: CallOptions): Promise<FileInfo> {
    return this.#api.writeArchive(this.#sessionId, archive, this.#at(path, options));
  }

  /** Copies a local directory's contents to `path`, with modes and links. */
  async uploadDir(localDir: string, path: string, options?: CallOptions): Promise<FileInfo> {
    return this.writeArchive(path, pack(await realpath(localDir)), options);
  }

  /** Copies the contents of `path` into a local directory. Whatever the sandbox sends, nothing outside that is touched. */
  async downloadDir(path: string, localDir: string, options?: CallOptions): Promise<void> {
    const archive = await this.readArchive(path, options);
    try {
      await unpack(archive, localDir);
    } catch (error) {
      options?.signal?.throwIfAborted();
      throw error;
    } finally {
      archive.destroy();
    }
  }

  /** Returns once changes in a directory are being reported. */
  async watch(path: string, options?: Recursive): Promise<Watcher> {
    const lines = await this.#api.watchDirectory(this.#sessionId, this.#at(path, options));
    await lines.peek();
    return new Watcher(lines);
  }
}

/** The changes in a directory. Leaving a loop over them ends the watch. */
export class Watcher implements AsyncIterable<FileEvent> {
  readonly #lines: Lines<FileEvent>;
  #closed = false;

  constructor(lines: Lines<FileEvent>) {
    this.#lines = lines;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FileEvent, void> {
    for await (const event of this.#lines) {
      if (event.type !== 'ready' && event.type !== 'heartbeat') yield event;
    }
    // A watch has no offset to resume from, so changes may have been missed.
    if (!this.#closed) throw new StreamBrokenError('the watch has ended');
  }

  close(): void {
    this.#closed = true;
    this.#lines.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
