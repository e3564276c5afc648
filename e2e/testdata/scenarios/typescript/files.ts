import { once } from 'node:events';
import * as fs from 'node:fs/promises';
import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { first, fixture, refusal, type Scenario } from './support.js';

export const files: Scenario = async ({ session: { files } }) => {
  const path = 'f/a b&ü.bin';
  await files.write(path, Uint8Array.of(0x00, 0xff, 0x0a, 0x80), { mode: 0o600 });
  const hex = (await files.read(path)).toString('hex');
  const { size, mode } = await files.stat(path);
  await files.mkdir('f/sub');
  await files.move(path, 'f/moved');
  const names = (await files.list('f').all()).map((entry) => entry.name);
  await files.remove('f', { recursive: true });
  return { hex, size, mode, names, missing: await refusal(files.read('f/moved')) };
};

export const directories: Scenario = async ({ session }) => {
  const [up, down] = [`${fixture('SCRATCH')}/up`, `${fixture('SCRATCH')}/down`];
  await fs.mkdir(`${up}/bin`, { recursive: true });
  await fs.writeFile(`${up}/bin/run`, '#!/bin/sh\necho ran\n');
  await fs.chmod(`${up}/bin/run`, 0o755);
  await fs.symlink('bin/run', `${up}/link`);
  await session.files.uploadDir(up, 'tree');
  const { stdout } = await session.exec('tree/link && echo new >tree/bin/made');
  await session.files.downloadDir('tree', down);
  return {
    stdout,
    made: await fs.readFile(`${down}/bin/made`, 'utf8'),
    mode: (await fs.stat(`${down}/bin/run`)).mode.toString(8).slice(-4),
    link: await fs.readlink(`${down}/link`),
  };
};

export const watch: Scenario = async ({ session }) => {
  await session.files.mkdir('/tmp/watched');
  using changes = await session.files.watch('/tmp/watched');
  await session.exec('mkdir /tmp/watched/new');
  return await first(changes);
};

export const paging: Scenario = async ({ session }) => {
  await session.exec('mkdir many; cd many; touch $(seq -w 450)');
  const names = [];
  for await (const entry of session.files.list('many')) names.push(entry.name);
  return { count: names.length, first: names[0], last: names.at(-1) };
};

export const ports: Scenario = async ({ client, session }) => {
  await session.files.write('www/page', 'served');
  await first(await session.execStream('python3 -u -m http.server 8000 -b 127.0.0.1 -d www'));
  const connection = await session.dialPort(8000);
  const tunnel_body = (await text(connection.end('GET /page HTTP/1.0\r\n\r\n'))).split('\r\n\r\n')[1];

  const link = await session.createLink(8000);
  const headers = { Host: new URL(link.origin ?? '').host, 'Bulkhead-Link-Token': link.token };
  const [reply] = await once(get(`${fixture('BULKHEAD_URL')}/page`, { headers }), 'response');
  const link_body = await text(reply);
  const count = async () => (await client.api.listLinks(session.id).all()).length;
  const before = await count();
  await client.api.deleteLink(link.id);
  return { tunnel_body, link_body, links: [before, await count()], unopened: await refusal(session.dialPort(8001)) };
};
