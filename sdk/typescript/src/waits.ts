import type { CallOptions } from './call.js';
import { StreamBrokenError, failure, isTransient } from './errors.js';
import type { Api, StreamRecordsOptions } from './generated/api.js';
import type * as schema from './generated/schema.js';
import { sleep } from './time.js';

// How long a wait outlasts a server that is away, as for a restart.
const patience = 30_000;

async function persist<T>(call: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  let since: number | undefined;
  for (;;) {
    try {
      return await call();
    } catch (error) {
      since ??= performance.now();
      if (!isTransient(error) || performance.now() - since > patience) throw error;
      await sleep(1000, signal);
    }
  }
}

export async function awaitSession(api: Api, created: schema.Session, { signal }: CallOptions = {}): Promise<schema.Session> {
  let session = created;
  for (let pause = 50; session.state === 'queued' || session.state === 'starting'; pause = Math.min(2 * pause, 2000)) {
    await sleep(pause, signal);
    session = { ...await persist(() => api.getSession(created.id, { signal }), signal), token: created.token };
  }
  if (session.started_at) return session;
  const detail = ['the session did not start', session.end_reason, session.end_detail].filter(Boolean).join(': ');
  throw failure(409, 'session_ended', detail, { end_reason: session.end_reason });
}

export async function awaitDecision(api: Api, id: string, { signal }: CallOptions = {}): Promise<schema.Approval> {
  for (;;) {
    const approval = await persist(() => api.getApproval(id, { wait_seconds: 25, signal }), signal);
    if (approval.state !== 'pending') return approval;
  }
}

export interface RunOptions extends CallOptions {
  onProgress?: (run: schema.Run) => unknown;
}

export async function awaitRun(api: Api, id: string, { onProgress, signal }: RunOptions = {}): Promise<schema.Run> {
  for (;;) {
    const run = await persist(() => api.getRun(id, { signal }), signal);
    await onProgress?.(run);
    if (run.state !== 'running') return run;
    await sleep(400, signal);
  }
}

export interface BuildOptions extends CallOptions {
  onLog?: (text: string) => unknown;
}

export async function awaitBuild(api: Api, id: string, { onLog, signal }: BuildOptions = {}): Promise<schema.Build> {
  for await (const { build, text } of await api.followBuild(id, { signal })) {
    if (build?.state === 'failed') throw failure(422, 'build_failed', build.error ?? 'the build failed');
    if (build) return build;
    if (text) await onLog?.(text);
  }
  throw new StreamBrokenError("the build's log ended before the build");
}

export async function* followRecords(api: Api, options: StreamRecordsOptions = {}): AsyncGenerator<schema.Record, void> {
  let { cursor } = options;
  let heard = -Infinity;
  for (;;) {
    try {
      for await (const event of await api.streamRecords({ ...options, cursor })) {
        cursor = event.cursor ?? cursor;
        if (event.record) yield event.record;
        heard = performance.now();
      }
      throw new StreamBrokenError('the stream of events ended');
    } catch (error) {
      // A connection that went silent has used up one `patience` already.
      if (!isTransient(error) || performance.now() - heard > 2 * patience) throw error;
      await sleep(500, options.signal);
    }
  }
}
