import type { Duplex } from 'node:stream';
import type { CallOptions, KeyedOptions } from './call.js';
import { CodeStream, Context, withText, type CellResult } from './code.js';
import { KilledError } from './errors.js';
import { Files } from './files.js';
import type { Api, AttachOptions, ListLinksOptions, ListProcessesOptions, ListRecordsOptions, TerminalOptions } from './generated/api.js';
import type * as schema from './generated/schema.js';
import type { List } from './list.js';
import { Process } from './process.js';
import type { Socket } from './socket.js';
import { Stream, startedProcess } from './stream.js';
import { Terminal } from './terminal.js';
import { tunnel } from './tunnel.js';

/** A line for the shell, a program with its arguments, or the whole request. */
export type Command<Request> = string | string[] | Request;

function request(command: Command<schema.ProcessRequest>): schema.ProcessRequest {
  if (typeof command === 'string') return { command };
  return Array.isArray(command) ? { argv: command } : command;
}

function cellRequest(cell: string | schema.CodeRequest): schema.CodeRequest {
  return typeof cell === 'string' ? { code: cell } : cell;
}

/** One sandbox. With `await using`, it is deleted when its scope ends, unless a kill keeps it in quarantine. */
export class Session {
  readonly id: string;
  readonly files: Files;
  readonly #api: Api;
  #info: schema.Session;

  constructor(api: Api, info: schema.Session) {
    this.id = info.id;
    this.files = new Files(api, info.id);
    this.#api = api;
    this.#info = info;
  }

  /** What the server last said of it, with the latest `token` that it gave. */
  get info(): schema.Session {
    return this.#info;
  }

  async #update(reply: Promise<schema.Session>): Promise<schema.Session> {
    const info = await reply;
    return this.#info = { token: this.#info.token, ...info };
  }

  refresh(options?: CallOptions): Promise<schema.Session> {
    return this.#update(this.#api.getSession(this.id, options));
  }

  /** Runs a command and waits for it. A non-zero exit code is not an error. */
  exec(command: Command<schema.ExecRequest>, options?: KeyedOptions): Promise<schema.ExecResult> {
    return this.#api.exec(this.id, request(command), options);
  }

  /** Starts a command and follows its output from the first byte. */
  async execStream(command: Command<schema.ProcessRequest>, options?: KeyedOptions): Promise<Stream> {
    const lines = await this.#api.execStream(this.id, request(command), options);
    return new Stream(this.#api, this.id, await startedProcess(lines), lines, options);
  }

  /** Starts a command in the background. */
  async startProcess(command: Command<schema.ProcessRequest>, options?: KeyedOptions): Promise<Process> {
    return this.process((await this.#api.startProcess(this.id, request(command), options)).id);
  }

  /** Follows a command's output from an offset on. */
  async attach(processId: string, options?: AttachOptions): Promise<Stream> {
    return new Stream(this.#api, this.id, processId, await this.#api.attach(this.id, processId, options), options);
  }

  process(id: string): Process {
    return new Process(this.#api, this.id, id);
  }

  listProcesses(options?: ListProcessesOptions): List<schema.Process> {
    return this.#api.listProcesses(this.id, options);
  }

  /** Runs a cell, by default of Python, and waits for it. An exception is not an error. */
  async runCode(cell: string | schema.CodeRequest, options?: KeyedOptions): Promise<CellResult> {
    return withText(await this.#api.runCode(this.id, cellRequest(cell), options));
  }

  /** Starts a cell and follows its output. */
  async streamCode(cell: string | schema.CodeRequest, options?: KeyedOptions): Promise<CodeStream> {
    const lines = await this.#api.streamCode(this.id, cellRequest(cell), options);
    return new CodeStream(this.#api, this.id, await startedProcess(lines), lines, options);
  }

  /** Returns a context that shares no variables with any other. */
  async createContext(context?: schema.ContextRequest, options?: KeyedOptions): Promise<Context> {
    return this.context((await this.#api.createContext(this.id, context, options)).id);
  }

  /** A language's name is the ID of its default context. */
  context(id: string): Context {
    return new Context(this.#api, this.id, id);
  }

  listContexts(options?: CallOptions): List<schema.CodeContext> {
    return this.#api.listContexts(this.id, options);
  }

  /** Opens a login shell or a `command`, or joins a `process_id` that has a tty. */
  async terminal(options?: TerminalOptions): Promise<Terminal> {
    return Terminal.over(await this.#api.terminal(this.id, options));
  }

  /** Connects to a port that the session's policy opens. */
  async dialPort(port: number, options?: CallOptions): Promise<Duplex> {
    return tunnel(await this.#api.tunnel(this.id, { ...options, port }));
  }

  /** Gives a port that the session's policy opens an origin of its own, for HTTP and WebSocket. */
  createLink(link: number | schema.LinkRequest, options?: CallOptions): Promise<schema.Link> {
    return this.#api.createLink(this.id, typeof link === 'number' ? { port: link } : link, options);
  }

  listLinks(options?: ListLinksOptions): List<schema.Link> {
    return this.#api.listLinks(this.id, options);
  }

  /** Carries the bare messages of the session's Chromium. The policy must open port 9222. */
  cdp(options?: CallOptions): Promise<Socket> {
    return this.#api.cdp(this.id, options);
  }

  /** Makes the session last for at least that long from now. */
  extend(timeoutSeconds: number, options?: CallOptions): Promise<schema.Session> {
    return this.#update(this.#api.extendSession(this.id, { timeout_seconds: timeoutSeconds }, options));
  }

  pause(pause?: schema.PauseRequest, options?: CallOptions): Promise<schema.Session> {
    return this.#update(this.#api.pauseSession(this.id, pause, options));
  }

  resume(resume?: schema.ResumeRequest, options?: CallOptions): Promise<schema.Session> {
    return this.#update(this.#api.resumeSession(this.id, resume, options));
  }

  createSnapshot(snapshot?: schema.SnapshotRequest, options?: KeyedOptions): Promise<schema.Snapshot> {
    return this.#api.createSnapshot(this.id, snapshot, options);
  }

  /** Puts the session back as it was at one of its snapshots. */
  rollback(to: string | schema.RollbackRequest, options?: CallOptions): Promise<schema.Session> {
    return this.#update(this.#api.rollbackSession(this.id, typeof to === 'string' ? { snapshot: to } : to, options));
  }

  /** Starts `count` copies, by default one. With `await using`, all are deleted when the scope ends. */
  async fork(fork?: schema.ForkRequest, options?: KeyedOptions): Promise<[Session, ...Session[]] & AsyncDisposable> {
    const { others = [], ...first } = await this.#api.forkSession(this.id, fork, options);
    const copies: [Session, ...Session[]] = [new Session(this.#api, first), ...others.map((info) => new Session(this.#api, info))];
    return Object.assign(copies, {
      async [Symbol.asyncDispose]() {
        await Promise.all(copies.map((copy) => copy[Symbol.asyncDispose]()));
      },
    });
  }

  saveVolumes(options?: CallOptions): Promise<schema.Session> {
    return this.#update(this.#api.saveVolumes(this.id, options));
  }

  /** Adds a policy's denials to the session's own, for good. */
  narrow(document: string | Uint8Array, options?: CallOptions): Promise<schema.Rollout> {
    return this.#api.narrowSession(this.id, document, options);
  }

  /** Puts a question, or a request for access, to a person. */
  ask(ask: schema.Ask, options?: CallOptions): Promise<schema.Approval> {
    return this.#api.ask(this.id, ask, options);
  }

  /** Takes a file out of the sandbox, into the evidence. */
  createArtifact(artifact: string | schema.ArtifactRequest, options?: KeyedOptions): Promise<schema.Artifact> {
    return this.#api.createArtifact(this.id, typeof artifact === 'string' ? { path: artifact } : artifact, options);
  }

  reportEvents(events: schema.Reported[], options?: KeyedOptions): Promise<void> {
    return this.#api.reportEvents(this.id, { events }, options);
  }

  listRecords(options?: ListRecordsOptions): List<schema.Record> {
    return this.#api.listRecords(this.id, options);
  }

  getMetrics(options?: CallOptions): Promise<schema.Metrics> {
    return this.#api.getMetrics(this.id, options);
  }

  kill(order?: schema.KillOrder, options?: CallOptions): Promise<schema.Kill> {
    return this.#api.killSession(this.id, order, options);
  }

  /** Ends the session. One that has already ended is no error. */
  delete(options?: CallOptions): Promise<void> {
    return this.#api.deleteSession(this.id, options);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // An owner's delete would go through, and destroy what the kill has kept for people to look at.
    const { state } = await this.refresh().catch(() => this.#info);
    if (state === 'quarantined') return;
    try {
      await this.delete();
    } catch (error) {
      // A kill has come since. Failing here would hide the error that ended the scope.
      if (!(error instanceof KilledError)) throw error;
    }
  }
}
