import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { ArchiveError, pack, unpack } from 'bulkhead-sandbox';

function scratch(t) {
  const dir = fs.mkdtempSync(join(tmpdir(), 'archives-'));
  t.after(() => fs.rmSync(dir, { recursive: true }));
  return dir;
}

// Written apart from the package's own encoder, which would not make these.
function entry(kind, name, { link = '', content = '', mode = 0o644, size = content.length } = {}) {
  const block = Buffer.alloc(512 + 512 * Math.ceil(content.length / 512));
  const fields = { 0: name, 100: mode.toString(8), 124: size.toString(8), 148: '        ', 156: kind, 157: link, 257: 'ustar\x0000' };
  for (const [offset, value] of Object.entries(fields)) block.write(value, Number(offset));
  block.write(`${block.reduce((sum, byte) => sum + byte).toString(8)}\0`, 148);
  block.write(content, 512);
  return block;
}

const end = Buffer.alloc(1024);
const file = (name, more) => entry('0', name, { content: 'planted', ...more });
const symlink = (name, link) => entry('2', name, { link });
const pax = (record) => entry('x', 'pax', { content: `${record.length + 4} ${record}\n` });

/** A target beside a file that must stay as it is. */
function arena(t) {
  const dir = scratch(t);
  const [target, outside] = [join(dir, 'target'), join(dir, 'outside')];
  fs.mkdirSync(outside);
  fs.writeFileSync(join(outside, 'victim'), 'intact');
  const look = () => execFileSync('find', [dir, '-mindepth', '1', '-path', target, '-prune', '-o', '-printf', '%p %m %s %n %T@\n'], { encoding: 'utf8' });
  const before = look();
  return { target, outside, assertUntouched: () => assert.equal(look(), before) };
}

const hostile = {
  'a name that climbs out': () => [file('a/../../outside/victim'), end],
  'an absolute name': (outside) => [file(join(outside, 'victim')), end],
  'a PAX name that climbs out': () => [pax('path=../outside/victim'), file('harmless'), end],
  'a long name that climbs out': () => [entry('L', 'long', { content: '../outside/victim' }), file('harmless'), end],
  'a file under a link': () => [symlink('door', '../outside'), file('door/victim'), end],
  'a directory over a link': () => [symlink('door', '../outside'), entry('5', 'door/', { mode: 0o777 }), end],
  'a hard link to the outside': () => [entry('1', 'twin', { link: '../outside/victim' }), end],
  'a hard link through a link': () => [symlink('door', '../outside'), entry('1', 'twin', { link: 'door/victim' }), end],
  'a hard link to a link': () => [symlink('door', '../outside/victim'), entry('1', 'twin', { link: 'door' }), end],
  'a device': () => [entry('3', 'device'), end],
  'a sparse file': () => [pax('GNU.sparse.major=1'), file('holes'), end],
  'a negative size': () => [pax('size=-512000'), file('loop'), end],
  'a huge extension': () => [entry('x', 'pax', { size: 2 ** 32 }), end],
  'a malformed extension': () => [entry('x', 'pax', { content: '0 path=a\n' }), file('a'), end],
  'a compressed archive': () => [gzipSync(Buffer.concat([file('a'), end])), end],
  'an archive with no end': () => [file('a')],
};

for (const [name, make] of Object.entries(hostile)) {
  test(`${name} is refused`, async (t) => {
    const { target, outside, assertUntouched } = arena(t);
    await assert.rejects(unpack(Readable.from(make(outside)), target), ArchiveError);
    assertUntouched();
  });
}

test('a file replaces a link, and loses its set-ID bits', async (t) => {
  const { target, assertUntouched } = arena(t);
  await unpack(Readable.from([symlink('a', '../outside/victim'), file('a', { mode: 0o6755 }), entry('1', 'a', { link: 'a' }), end]), target);
  assert.deepEqual([fs.readdirSync(target), fs.lstatSync(join(target, 'a')).mode], [['a'], 0o100755]);
  assertUntouched();
});

test('a link cannot take the place of a directory whose mode is still to be set', async (t) => {
  const { target, assertUntouched } = arena(t);
  await assert.rejects(unpack(Readable.from([entry('5', 'door/', { mode: 0o777 }), symlink('door', '../outside'), end]), target));
  assertUntouched();
});

test('a file that breaks off leaves the old one', async (t) => {
  const dir = scratch(t);
  fs.writeFileSync(join(dir, 'a'), 'old');
  await assert.rejects(unpack(Readable.from([file('a', { size: 4096 })]), dir), ArchiveError);
  assert.deepEqual([fs.readdirSync(dir), fs.readFileSync(join(dir, 'a'), 'utf8')], [['a'], 'old']);
});

test('archives agree with those of tar, in both directions', async (t) => {
  const source = scratch(t);
  const long = 'ü'.repeat(70);
  execFileSync('sh', ['-ec', `mkdir -p ${long}/empty; seq 50000 >${long}/${long}; ln ${long}/${long} twin; ln -s ${long}/${long} link
    : >"$(printf 'not\\377utf8')"; chmod 750 ${long}; chmod 400 twin; find . -exec touch -h -d @1000000000 {} +`], { cwd: source });
  const look = (cwd) => execFileSync('sh', ['-c', `{ find . -mindepth 1 ! -type l -printf '%p %y %m %n %Ts\\n'; readlink link; cksum twin; } | LC_ALL=C sort`], { cwd, encoding: 'latin1' });

  const theirs = scratch(t);
  execFileSync('tar', ['-xpC', theirs], { input: await buffer(pack(source)) });
  assert.equal(look(theirs), look(source));
  for (const format of ['gnu', 'pax']) {
    const ours = scratch(t);
    await unpack(Readable.from([execFileSync('tar', ['-cC', source, '--format', format, '.'])]), ours);
    assert.equal(look(ours), look(source));
  }
});
