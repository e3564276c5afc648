export type { Bytes, CallOptions, KeyedOptions } from './call.js';
export { Client, type ClientOptions } from './client.js';
export type { CellResult, CodeListeners, CodeStream, Context } from './code.js';
export {
  ApprovalRequiredError, BulkheadError, ConnectionFailedError, DeniedError, ArchiveError, KilledError,
  OutputGapError, APIError, QuotaExceededError, StreamBrokenError,
} from './errors.js';
export type { Files, Watcher } from './files.js';
export type * from './generated/api.js';
export type * as schema from './generated/schema.js';
export type { Lines } from './lines.js';
export type { List, Page } from './list.js';
export { login, type LoginOptions, type SignIn } from './login.js';
export type { Process } from './process.js';
export type { Command, Session } from './session.js';
export type { Socket } from './socket.js';
export type { Listeners, Notice, Output, Stream, StreamEvent } from './stream.js';
export { pack } from './tar/pack.js';
export { unpack } from './tar/unpack.js';
export type { Terminal } from './terminal.js';
export type { BuildOptions, RunOptions } from './waits.js';
