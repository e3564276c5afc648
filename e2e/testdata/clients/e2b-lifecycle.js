import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { describe, test } from 'node:test';
import { promisify } from 'node:util';
import { ALL_TRAFFIC, Sandbox, Secret, Template, Volume, waitForFile } from 'e2b';
import { eventually, reach, sh, start } from './helpers.js';

function scratch(t) {
  const directory = mkdtempSync(`${tmpdir()}/e2b-`);
  t.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

describe('sandboxes', { concurrency: 3 }, () => {
  test('list, pause, snapshot and fork', async (t) => {
    const metadata = { run: `${randomUUID()} é&=+%` };
    const box = await start(t, { metadata, timeoutMs: 100_000 });
    const left = async () => Math.round(((await box.getInfo()).endAt - Date.now()) / 50_000);
    await Sandbox.connect(box.sandboxId, { timeoutMs: 10_000 });
    assert.equal(await left(), 2);
    await box.setTimeout(50_000);
    assert.equal(await left(), 1);

    const sleeper = await box.commands.run('echo kept >note; exec sleep 93', { background: true, timeoutMs: 0 });
    await eventually(() => box.files.exists('note'));
    assert.deepEqual([await box.pause(), await box.pause(), await box.isRunning()], [true, false, false]);
    await assert.rejects(sleeper.wait(), { name: 'TimeoutError' });
    await assert.rejects(box.commands.run('true'), { name: 'SandboxNotFoundError' });
    assert.deepEqual((await Sandbox.list({ query: { metadata, state: ['paused'] } }).nextItems()).map((s) => s.metadata), [metadata]);
    await box.connect();
    assert.equal(await sh(box, 'cat note; pgrep -c sleep'), 'kept\n1');

    const name = `s${Date.now()}`;
    const { snapshotId, names } = await box.createSnapshot({ name });
    assert.deepEqual([names, await box.listSnapshots().nextItems()], [[name], [{ snapshotId, names }]]);
    assert.equal(await sh(await start(t, {}, name), 'cat note'), 'kept');
    assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);

    const [fork] = await box.fork();
    assert.equal(await sh(fork, 'pgrep -c sleep; echo $E2B_SANDBOX_ID'), `1\n${fork.sandboxId}`);
    for (const [order, expected] of [['desc', [fork, box]], ['asc', [box, fork]]]) {
      const pages = Sandbox.list({ query: { metadata }, limit: 1, order });
      assert.deepEqual([...(await pages.nextItems()), ...(await pages.nextItems())].map((s) => s.sandboxId), expected.map((s) => s.sandboxId));
      assert.equal(pages.hasNext, false);
    }
    assert.deepEqual([await fork.kill(), await fork.kill(), await fork.isRunning()], [true, false, false]);
    await assert.rejects(Sandbox.connect(fork.sandboxId), { name: 'SandboxNotFoundError' });
  });

  test('a timeout ends a sandbox, or pauses it', async (t) => {
    const ending = await start(t, { timeoutMs: 1000 });
    const pausing = await start(t, { timeoutMs: 3000, lifecycle: { onTimeout: 'pause', autoResume: true } });
    await pausing.files.write('note', 'kept');
    await eventually(async () => !(await ending.isRunning()) && (await pausing.getInfo()).state === 'paused');
    assert.equal(await pausing.files.read('note'), 'kept');
    assert.deepEqual((await pausing.getInfo()).lifecycle, { onTimeout: 'pause', autoResume: true });
  });

  test('ports', async (t) => {
    const echo = `node -e "require('http').createServer((q, r) => r.end(JSON.stringify(q.headers))).listen(3000)"`;
    const open = await start(t);
    const closed = await start(t, { network: { allowPublicTraffic: false, maskRequestHost: 'localhost:${PORT}' } });
    const get = (box, token) => fetch(`http://${box.getHost(3000)}/`, { headers: token ? { 'e2b-traffic-access-token': token } : {} });
    assert.equal((await get(open)).status, 502);
    for (const box of [open, closed]) await box.commands.run(echo, { background: true });
    await eventually(async () => (await get(open)).ok && (await get(closed, closed.trafficAccessToken)).ok);
    const seen = await (await get(closed, closed.trafficAccessToken)).json();
    assert.deepEqual([seen.host, seen['e2b-traffic-access-token']], ['localhost:3000', undefined]);
    for (const token of [undefined, open.trafficAccessToken]) assert.match(await (await get(closed, token)).text(), /was not found/);

    const inside = (path, headers) => fetch(process.env.E2B_SANDBOX_URL + path, { headers: { 'E2b-Sandbox-Id': closed.sandboxId, ...headers } });
    assert.equal((await inside('/', { 'E2b-Sandbox-Port': '3000', 'X-Access-Token': closed.envdAccessToken })).status, 400, 'never on the console\'s origin');
    assert.equal((await inside('/files?path=.bashrc', { 'E2b-Traffic-Access-Token': closed.trafficAccessToken })).status, 401);
    assert.equal((await inside('/files?path=.bashrc', { 'X-Access-Token': open.envdAccessToken })).status, 502);
    assert.equal((await inside('/contexts', { 'E2b-Traffic-Access-Token': open.trafficAccessToken })).status, 502);
  });

  test('network options only narrow', async (t) => {
    const box = await start(t, { network: { allowOut: ['pay.test', '*.collab.test'], denyOut: [ALL_TRAFFIC] } });
    const reached = (from) => Promise.all(['pay.test', 'api.collab.test', 'other.test'].map(async (host) => (await reach(from, `https://${host}/`)) === 'ok'));
    assert.deepEqual(await reached(box), [true, true, false]);
    await box.updateNetwork({ allowOut: ['api.collab.test'], denyOut: [ALL_TRAFFIC] });
    for (const wider of [{}, { allowOut: ['*.collab.test'] }]) await assert.rejects(box.updateNetwork(wider), /only narrows/);
    assert.deepEqual([await reached(box), (await box.getInfo()).network.allowOut], [[false, true, false], ['api.collab.test']]);
    assert.deepEqual(await reached(await start(t, { allowInternetAccess: false })), [false, false, false]);
  });

  test('what cannot be honoured is refused', async () => {
    for (const [options, cause] of [
      [{ network: { denyOut: ['192.0.2.0/24'] } }, /denyOut/], [{ network: { allowOut: ['192.0.2.1'] } }, /allowOut/], [{ network: { httpsPorts: [1] } }, /httpsPorts/],
      [{ network: { egressProxy: { address: 'localhost:1' } } }, /egressProxy/], [{ mcp: {} }, /mcp/], [{ iam: { tokens: { a: { audience: 'a', tokenType: 'JWT-SVID' } } } }, /iam/],
      [{ timeoutMs: 1e12 }, /timeout/], [{ metadata: { 'a b': '' } }, /"a b"/], [{ network: { rules: { '*.com': [{ transform: { headers: { A: 'b' } } }] } } }, /anyone can have/],
    ]) await assert.rejects(Sandbox.create('base', options), cause);
    await assert.rejects(Sandbox.create('none'), /no template or snapshot "none"/);
    await assert.rejects(Sandbox.create({ apiKey: 'wrong' }), { name: 'AuthenticationError' });
    const unknown = await fetch(`${process.env.E2B_API_URL}/sandboxes`, { method: 'POST', headers: { 'X-API-Key': process.env.E2B_API_KEY }, body: '{"gpu":1}' });
    assert.match((await unknown.json()).message, /unknown field "gpu"/);
  });

  test('secrets', async (t) => {
    const made = await Secret.create('routed', 'first-secret-value', { metadata: { team: 'a' } });
    t.after(() => Secret.destroy('routed'));
    await assert.rejects(Secret.create('routed', 'x'), /already/);
    const rules = { 'pay.test': [{ transform: { headers: { Authorization: `Bearer ${Secret.fill('routed')}`, 'X-Plain': 'o' } } }] };
    const box = await start(t, { network: { rules } });
    assert.doesNotMatch(await reach(box, '-H "Authorization: mine" https://pay.test/echo'), /secret-value/);
    assert.equal(await reach(box, 'https://pay.test/plain'), 'ok');
    await reach(box, 'http://pay.test/echo');
    assert.deepEqual((await Secret.update(made.secretId, 'second-secret-value')).metadata, { team: 'a' });
    await reach(box, 'https://pay.test/echo');
    assert.deepEqual((await Secret.list().nextItems()).map((s) => [s.name, s.version - made.version]), [['routed', 1]]);
    assert.deepEqual([await Secret.destroy('routed'), await Secret.exists('routed')], [true, false]);
    assert.equal(await reach(box, 'https://pay.test/echo'), 'secret_revoked');
  });

  test('volumes', async (t) => {
    const volume = await Volume.create(`v${Date.now()}`);
    const entry = await volume.writeFile('/d/a.txt', 'from outside', { mode: 0o660, uid: 0, force: true });
    assert.deepEqual([entry.path, entry.mode, entry.uid, entry.size], ['/d/a.txt', 0o660, 0, 12]);
    const box = await start(t, { volumeMounts: { '/data': volume } });
    assert.equal(await sh(box, 'cat /data/d/a.txt; echo -n inside >/data/b'), 'from outside');
    await assert.rejects(volume.makeDir('/e'), /409/);
    await box.kill();
    const again = await Volume.connect(volume.volumeId);
    assert.equal(await again.readFile('../../b'), 'inside');
    await again.remove('/b');
    await again.makeDir('/e');
    assert.equal((await again.updateMetadata('/e', { mode: 0o700 })).mode, 0o700);
    assert.deepEqual((await again.list('/', { depth: 2 })).map((e) => e.path), ['/d', '/d/a.txt', '/e']);
    assert.equal(await again.exists('/b'), false);

    const other = await Volume.create(`w${Date.now()}`);
    await assert.rejects(new Volume(other.volumeId, other.name, volume.token).list('/'), { name: 'AuthenticationError' });
    assert.ok((await Volume.list()).some((v) => v.name === other.name));
    assert.deepEqual([await Volume.destroy(volume.volumeId), await Volume.destroy(other.volumeId), await Volume.destroy(other.volumeId)], [true, true, false]);
  });

  test('template builds', async (t) => {
    const context = scratch(t);
    mkdirSync(`${context}/src`);
    writeFileSync(`${context}/src/$a b.txt`, 'copied');
    const logs = [];
    const template = Template({ fileContextPath: context }).fromBaseImage().setEnvs({ QUOTED: 'a "b" \\ $HOME-', PATH: '/opt:$PATH' }).copy('src', '/home/user/app/')
      .runCmd('whoami >/built\necho "<<built"', { user: 'root' }).setWorkdir('/home/user/app').setStartCmd('touch /tmp/up', waitForFile('/tmp/up'));
    await Template.build(template, 'app:v1', { tags: ['default'], memoryMB: 256, onBuildLogs: (entry) => logs.push(entry.message) });
    assert.ok(logs.includes('<<built'), logs.join('\n'));
    await Template.assignTags('app:v1', 'live');
    await Template.removeTags('app', 'v1');
    assert.deepEqual((await Template.getTags('app')).map((tag) => tag.tag).sort(), ['default', 'live']);
    const box = await start(t, {}, 'app:live');
    assert.equal(await sh(box, 'echo "$QUOTED ${PATH%%:*} $(whoami)"; cat /built *; stat -c " %U" * /tmp/up'), 'a "b" \\ - /opt user\nroot\ncopied user\n user');
    assert.equal((await box.getInfo()).memoryMB, 256);
    await assert.rejects(Template.build(Template().fromTemplate('app').runCmd('exit 9'), 'broken'), { name: 'BuildError', message: /9/ });
    assert.deepEqual([await Template.exists('broken'), await Sandbox.deleteSnapshot('app'), await Template.exists('app')], [false, true, false]);
  });

  test('the command line', async (t) => {
    const cwd = scratch(t);
    const program = new URL('node_modules/@e2b/cli/dist/index.js', import.meta.url).pathname;
    const e2b = (...words) => {
      const running = promisify(execFile)(process.execPath, [program, ...words], { cwd, env: { ...process.env, HOME: cwd } });
      running.child.stdin.end();
      return running.then((result) => result.stdout);
    };
    writeFileSync(`${cwd}/note`, 'copied');
    writeFileSync(`${cwd}/Dockerfile`, 'FROM e2bdev/base\nCOPY note /note\n');
    await e2b('template', 'create', 'tool');
    t.after(() => Sandbox.deleteSnapshot('tool'));
    assert.match(await e2b('template', 'list'), /tool/);
    const [id] = (await e2b('sandbox', 'create', 'tool', '--detach')).match(/\b[0-9a-z]{24}\b/);
    t.after(() => Sandbox.kill(id));
    assert.equal(await e2b('sandbox', 'exec', id, 'cat /note'), 'copied');
    assert.match(await e2b('sandbox', 'list'), new RegExp(id));
    assert.match(await e2b('sandbox', 'logs', id), /cat \/note/);
    await e2b('sandbox', 'kill', id);
    await assert.rejects(Sandbox.getInfo(id), { name: 'SandboxNotFoundError' });
  });
});
