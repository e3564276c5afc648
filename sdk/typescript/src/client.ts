import type { Agent } from 'node:http';
import type { CallOptions, KeyedOptions } from './call.js';
import type { ApprovalRequiredError } from './errors.js';
import { Api, type StreamRecordsOptions } from './generated/api.js';
import type * as schema from './generated/schema.js';
import { serverURL } from './http.js';
import { Session } from './session.js';
import { Transport } from './transport.js';
import * as waits from './waits.js';

export interface ClientOptions {
  /** Default: BULKHEAD_URL */
  url?: string;
  /** Any credential: a key, a task token or a person's token. Default: BULKHEAD_API_KEY */
  token?: string;
  /** The ID or name of the tenant to act in, for a credential that is in several. Default: BULKHEAD_TENANT */
  tenant?: string;
  /** Is told when a gate holds a call, which then waits for the decision and is made again. Without it, the call throws. */
  onHold?: (held: ApprovalRequiredError) => unknown;
  /** For a private certificate authority or a proxy. Default: Node's global agent */
  agent?: Agent;
}

type Scope<T> = (session: Session) => T | Promise<T>;

/** Calls one deployment with one credential. */
export class Client {
  /** Every operation of the API, as it is. */
  readonly api: Api;
  readonly #options: ClientOptions;

  constructor(options: ClientOptions = {}) {
    const { env } = process;
    const { url = env.BULKHEAD_URL, token = env.BULKHEAD_API_KEY, tenant = env.BULKHEAD_TENANT, onHold, agent } = options;
    if (!url || !token) throw new TypeError('set BULKHEAD_URL and BULKHEAD_API_KEY, or pass url and token');
    this.#options = { url, token, tenant, onHold, agent };
    const waitOut = onHold && (async (held: ApprovalRequiredError, signal?: AbortSignal) => {
      await onHold(held);
      await this.awaitDecision(held.approvalId, { signal });
    });
    this.api = new Api(new Transport({ url: serverURL(url), token, tenant, agent, waitOut }));
  }

  /** A client like this one but for those options, such as another token. */
  with(options: ClientOptions): Client {
    // Spreading `token: undefined` would fall back to the environment's key, which is usually a wider one.
    if ('token' in options && !options.token) throw new TypeError('the token is empty');
    return new Client({ ...this.#options, ...options });
  }

  withToken(token: string): Client {
    return this.with({ token });
  }

  /** Returns a session that is running. With queue_seconds, that can take as long. */
  async createSession(request?: schema.SessionRequest, options?: KeyedOptions): Promise<Session> {
    const created = await this.api.createSession(request, options);
    try {
      return new Session(this.api, await waits.awaitSession(this.api, created, options));
    } catch (error) {
      // Otherwise it would leave the queue later, and run for nobody.
      await this.api.deleteSession(created.id).catch(() => undefined);
      throw error;
    }
  }

  /** Runs a function with a new session, which is deleted however that ends, unless it is in quarantine. */
  withSession<T>(scope: Scope<T>): Promise<T>;
  withSession<T>(request: schema.SessionRequest, scope: Scope<T>, options?: KeyedOptions): Promise<T>;
  async withSession<T>(first: Scope<T> | schema.SessionRequest, second?: Scope<T>, options?: KeyedOptions): Promise<T> {
    const [request, scope] = typeof first === 'function' ? [{}, first] : [first, second];
    if (!scope) throw new TypeError('withSession needs a function to run');
    const session = await this.createSession(request, options);
    let result: T;
    try {
      result = await scope(session);
    } catch (error) {
      // The scope's own error says more than a failure to clean up after it.
      await session[Symbol.asyncDispose]().catch(() => undefined);
      throw error;
    }
    await session[Symbol.asyncDispose]();
    return result;
  }

  /** Takes up a session that exists, whether or not it has ended. */
  async openSession(id: string, options?: CallOptions): Promise<Session> {
    return new Session(this.api, await this.api.getSession(id, options));
  }

  /** Returns once an approval is no longer pending. It outlasts a restart of the server. */
  awaitDecision(approvalId: string, options?: CallOptions): Promise<schema.Approval> {
    return waits.awaitDecision(this.api, approvalId, options);
  }

  /** Returns an assurance run once it has ended. */
  awaitRun(runId: string, options?: waits.RunOptions): Promise<schema.Run> {
    return waits.awaitRun(this.api, runId, options);
  }

  /** Follows a build to its end. One that fails throws a APIError with the code build_failed. */
  awaitBuild(buildId: string, options?: waits.BuildOptions): Promise<schema.Build> {
    return waits.awaitBuild(this.api, buildId, options);
  }

  /** Starts a build, and returns its template. */
  async buildTemplate(request: schema.BuildRequest, { onLog, ...options }: waits.BuildOptions & KeyedOptions = {}): Promise<schema.Template> {
    const { signal } = options;
    await this.awaitBuild((await this.api.startBuild(request, options)).id, { onLog, signal });
    return this.api.getTemplate(request.template, { signal });
  }

  /** Yields records as they are written, after `cursor` if there is one, and resumes if the stream breaks. */
  followRecords(options?: StreamRecordsOptions): AsyncGenerator<schema.Record, void> {
    return waits.followRecords(this.api, options);
  }
}
