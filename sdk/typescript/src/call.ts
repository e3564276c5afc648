/** A body. An iterable, such as a file's read stream, is sent as it is read. */
export type Bytes = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export interface CallOptions {
  /** Abandons the call, and any stream that it opened. A command keeps running. */
  signal?: AbortSignal;
}

export interface KeyedOptions extends CallOptions {
  /** For repeating a call yourself, as after a crash. Default: a new key, which the client's own retries share */
  idempotencyKey?: string;
}

/** One call of the API. */
export interface Call {
  method: string;
  path: string;
  json?: object;
  body?: Bytes;
  media?: string;
  /** It takes an Idempotency-Key, which makes it safe to send again. */
  keyed?: boolean;
  /** It is safe to send again without one. */
  repeatable?: boolean;
  /** Whatever is here besides the signal and the key is the query. */
  options?: KeyedOptions;
}

/** Builds a path. An ID cannot turn it into that of another operation. */
export function route(parts: TemplateStringsArray, ...ids: (string | number)[]): string {
  return String.raw(parts, ...ids.map((id) => {
    if (!['string', 'number'].includes(typeof id) || /^\.{0,2}$/.test(String(id))) {
      throw new TypeError(`${JSON.stringify(id)} is not an ID or a name, in ${parts.join('…')}`);
    }
    return encodeURIComponent(id);
  }));
}

/** A call's path with its query. */
export function target({ path, options = {} }: Call): string {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(options)) {
    if (name === 'signal' || name === 'idempotencyKey' || values === undefined) continue;
    for (const value of [values].flat()) query.append(name, String(value));
  }
  return query.size > 0 ? `${path}?${query.toString()}` : path;
}

export function isWhole(body: Bytes | undefined): body is string | Uint8Array | undefined {
  return body === undefined || typeof body === 'string' || body instanceof Uint8Array;
}
