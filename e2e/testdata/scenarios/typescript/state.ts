import type { Session } from 'bulkhead-sandbox';
import { owner, refusal, thrown, type Scenario } from './support.js';

export const retry_create: Scenario = async ({ client, proxied }) => {
  await using created = await proxied.createSession({ labels: { scenario: 'retry' } });
  return { state: created.info.state, sessions: (await client.api.listSessions({ label: ['scenario=retry'] }).all()).length };
};

export const pause_resume: Scenario = ({ client }) => client.withSession(async (session) => {
  await session.files.write('note', 'kept');
  return {
    paused: (await session.pause()).state,
    meanwhile: await refusal(session.exec('true')),
    resumed: (await session.resume()).state,
    note: await session.files.readText('note'),
  };
});

export const snapshot_fork: Scenario = async ({ client }) => {
  await using session = await client.createSession();
  await session.files.write('note', 'first');
  const snapshot = await session.createSnapshot();
  await session.files.write('note', 'second');
  await using copies = await session.fork();
  const fork = await copies[0].files.readText('note');
  const from_snapshot = await client.withSession({ snapshot: snapshot.id }, ({ files }) => files.readText('note'));
  const changes = await client.api.listChangedFiles(snapshot.id).all();
  await client.api.deleteSnapshot(snapshot.id);
  return { fork, from_snapshot, changes_have_note: changes.some(({ path }) => path.endsWith('/note')) };
};

// Both forms must agree, or the observation is two words.
export const scope_exit: Scenario = async ({ client }) => {
  const normal: string[] = [];
  const failed: string[] = [];
  const fail = (id: string) => {
    failed.push(id);
    throw new Error('boom');
  };
  const declared = async (use: (id: string) => unknown) => {
    await using session = await client.createSession();
    use(session.id);
  };
  await declared((id) => normal.push(id));
  await client.withSession(({ id }) => normal.push(id));
  const errors = [await thrown(declared(fail), Error), await thrown(client.withSession(({ id }) => fail(id)), Error)];

  const agreed = (words: unknown[]) => [...new Set(words)].join();
  const reasons = async (ids: string[]) => agreed(await Promise.all(ids.map(async (id) => (await client.openSession(id)).info.end_reason)));
  return { normal: await reasons(normal), failed: await reasons(failed), error: agreed(errors.map(({ message }) => message)) };
};

// A normal end of withSession is the same disposal as that of `await using`. A failure takes a path of its own.
export const scope_quarantine: Scenario = async () => {
  const kept: { session: Session; killId: string }[] = [];
  const quarantine = async (session: Session) => kept.push({ session, killId: (await session.kill({ mode: 'quarantine' })).id });
  await owner.withSession(quarantine);
  const { message } = await thrown(owner.withSession(async (session) => {
    await quarantine(session);
    throw new Error('boom');
  }), Error);
  const [normal, failed] = await Promise.all(kept.map(async ({ session }) => (await session.refresh()).state));
  for (const { killId } of kept) await owner.api.liftKill(killId, { then: 'destroy' });
  return { normal, failed, error: message };
};
