import { randomUUID } from 'node:crypto';
import { text } from 'node:stream/consumers';
import { ApprovalRequiredError, APIError, QuotaExceededError } from 'bulkhead-sandbox';
import { classify, first, fixture, owner, refusal, thrown, type Scenario } from './support.js';

export const denial: Scenario = async ({ client }) => {
  await using session = await client.createSession({ policy: 'gated' });
  const held = await thrown(session.exec('echo guarded'), ApprovalRequiredError);
  await owner.api.deny(held.approvalId, { reason: 'not today' });
  const refused = await thrown(session.exec('echo guarded'), APIError);
  return { forbidden: await refusal(client.api.listTenants().all()), refused: classify(refused), has_reason: refused.message.includes('not today') };
};

export const approval: Scenario = async ({ client }) => {
  await using session = await client.createSession({ policy: 'gated' });
  const held = await thrown(session.exec('echo guarded'), ApprovalRequiredError);
  const { summary } = (await owner.api.getApproval(held.approvalId)).action;
  await owner.api.approve(held.approvalId);
  const decision = (await client.awaitDecision(held.approvalId)).state;
  const { stdout } = await session.exec('echo guarded');

  let holds = 0;
  const patient = client.with({
    onHold: ({ approvalId }) => {
      holds++;
      return owner.api.approve(approvalId);
    },
  });
  const waited = await (await patient.openSession(session.id)).exec('echo guarded twice');
  return { held: classify(held), summary, decision, stdout, holds, waited_stdout: waited.stdout };
};

export const quota: Scenario = ({ client }) => {
  const small = client.with({ token: fixture('SMALL_KEY') });
  return small.withSession(async () => {
    const second = await thrown(small.createSession(), QuotaExceededError);
    return { second: classify(second), name: second.quota?.name, limit: second.quota?.limit, retryable: second.retryable };
  });
};

export const kill: Scenario = async ({ client }) => {
  await using doomed = await client.createSession({ customer: 'doomed' });
  using stream = await doomed.execStream('sleep 60');
  await owner.api.kill({ scope: 'customer', target: 'doomed', mode: 'destroy' });
  const observed = {
    stream_kind: (await refusal(stream.wait())).kind,
    destroyed: await refusal(doomed.exec('true')),
    latched: await refusal(client.createSession({ customer: 'doomed' })),
  };
  // The scope ends while the session is in quarantine, which must not be an error of its own.
  const [receipt, quarantined] = await client.withSession(async (frozen) =>
    [await frozen.kill({ mode: 'quarantine' }), await refusal(frozen.exec('true'))] as const);
  await owner.api.liftKill(receipt.id, { then: 'destroy' });
  return { ...observed, quarantined };
};

export const events: Scenario = async ({ session }) => {
  await session.exec('echo recorded');
  const record = await first(owner.followRecords({ session_id: session.id, type: ['command.start'] }));
  return { type: record.type, same_session: record.session_id === session.id };
};

export const administration: Scenario = async ({ client }) => {
  await owner.api.putPolicy('saved', 'version: 1\ntier: development\n');
  const { revision, document } = await owner.api.getPolicy('saved');
  await owner.api.putSecret('token', { value: randomUUID(), hosts: ['api.example.test'] });
  const secrets = (await owner.api.listSecrets().all()).map(({ name }) => name);
  await owner.api.revokeSecret('token');

  const key = await owner.api.createKey((await owner.api.createAccount({ name: 'robot' })).id);
  const robot = client.with({ token: key.key });
  const me = (await robot.api.getMe()).name;
  await owner.api.revokeKey(key.id);
  const revoked = await refusal(robot.api.getMe());
  const csv = (await text(await owner.api.getUsageCsv({ by: 'customer' }))).split(',')[0];

  const { id: taskId } = await client.api.createTask({ purpose: 'sample' });
  await client.api.endTask(taskId);
  const task = (await client.api.getTask(taskId)).state;

  const operator = client.with({ token: fixture('OPERATOR_TOKEN') });
  const { id: tenantId } = await operator.api.createTenant({ name: `tenant-${randomUUID()}` });
  const tenant = (await operator.api.changeTenant(tenantId, { state: 'suspended' })).state;
  await operator.api.deleteTenant(tenantId);
  return { revision, document, secrets, me, revoked, csv, task, tenant };
};
