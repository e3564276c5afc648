// The key is bound to a policy that allows one host, has no root or public port, and gates `rm -rf` and downloads.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Sandbox } from '@e2b/code-interpreter';
import { Secret } from 'e2b';
import { eventually, native, reach, sh, start } from './helpers.js';

const injecting = (host, value) => ({ network: { rules: { [host]: [{ transform: { headers: { Authorization: value } } }] } } });

test('policy, gates, quotas, evidence and the kill switch', async (t) => {
  const box = await start(t, { network: { allowOut: ['pay.test', 'other.test'] }, lifecycle: { onTimeout: 'pause', autoResume: true } }, 'base', Sandbox);
  const id = `ses_${box.sandboxId}`;
  assert.deepEqual([await reach(box, 'https://pay.test/'), await reach(box, 'https://other.test/')], ['ok', 'no_rule']);
  await assert.rejects(box.commands.run('true', { user: 'root' }), /sandbox.root/);
  await box.pause();
  assert.match(await (await fetch(`http://${box.getHost(3000)}/`)).text(), /must open it as public/);
  assert.equal((await box.getInfo()).state, 'paused', 'a visitor at a closed port wakes nothing');
  await box.connect();
  await assert.rejects(Sandbox.create('base'), { name: 'RateLimitError', message: /max_sessions/ });

  await assert.rejects(box.commands.run('rm -rf .bashrc'), /approval_required/);
  const [held] = (await native('GET', '/approvals?state=pending')).items;
  await assert.rejects(box.runCode('rm -rf .bashrc', { language: 'bash' }), /403/);
  await assert.rejects(box.files.read('.bashrc'), /approval_required/);
  assert.equal((await fetch(await box.downloadUrl('.bashrc'))).status, 403);
  assert.equal(await box.files.exists('.bashrc'), true);
  await native('POST', `/approvals/${held.id}/approve`, {});
  await sh(box, 'rm -rf .bashrc');
  assert.equal(await box.files.exists('.bashrc'), false);

  const stranger = { apiKey: process.env.STRANGER_KEY };
  assert.deepEqual([await Sandbox.list(stranger).nextItems(), await Sandbox.kill(box.sandboxId, stranger)], [[], false]);
  await assert.rejects(Sandbox.connect(box.sandboxId, stranger), { name: 'SandboxNotFoundError' });
  await assert.rejects(Sandbox.connect(box.sandboxId, { apiKey: process.env.COLLEAGUE_KEY }), /only the service account that made/);
  const reader = await native('POST', `/tasks/${(await native('GET', `/sessions/${id}`)).task_id}/tokens`, { actions: ['sessions:read'] }, process.env.E2B_API_KEY);
  await assert.rejects((await Sandbox.connect(box.sandboxId, { apiKey: reader.token, timeoutMs: 1000 })).commands.run('true'), /commands:run/);

  const joining = async () => {
    const { token } = await native('POST', `/tasks/${reader.task_id}/tokens`, {}, process.env.E2B_API_KEY);
    await Sandbox.connect(box.sandboxId, { apiKey: token, timeoutMs: 1000 });
  };
  for (let holders = 2; holders < 8; holders++) await joining();
  await assert.rejects(joining(), /8 credentials are connected/);
  await native('DELETE', `/tasks/${reader.task_id}/tokens/${reader.id}`);
  await joining();

  await box.runCode("print('on the record')");
  await eventually(async () => {
    const all = JSON.stringify((await native('GET', `/sessions/${id}/events?limit=1000`)).items);
    return ['other.test', 'on the record', '"context_id":"python"', 'approval_required'].every((part) => all.includes(part));
  });
  const sleeper = await box.commands.run('sleep 94', { background: true });
  const url = await box.uploadUrl('x');
  await native('POST', `/sessions/${id}/kill`, { reason: 'a test', mode: 'destroy' });
  await assert.rejects(sleeper.wait(), { name: 'TimeoutError' });
  assert.deepEqual([await box.isRunning(), (await fetch(url, { method: 'POST', body: 'x' })).status], [false, 401]);
});

test('a secret that names its hosts cannot be routed, replaced or displaced', async (t) => {
  await assert.rejects(Sandbox.create('base', injecting('other.test', Secret.fill('bound'))), /no routed secret "bound"/);
  await assert.rejects(Secret.update('bound', 'x'), { name: 'SecretNotFoundError' });
  const box = await start(t, injecting('pay.test', 'Bearer another-account'));
  assert.equal(await reach(box, 'https://pay.test/'), 'other_credentials');
  assert.doesNotMatch(JSON.stringify([await box.getInfo(), await native('GET', `/sessions/ses_${box.sandboxId}/events`)]), /another-account/);
});
