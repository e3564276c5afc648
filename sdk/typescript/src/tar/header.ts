import { ArchiveError } from '../errors.js';

export const blockSize = 512;

export const kinds = { file: '0', hardLink: '1', symlink: '2', directory: '5', pax: 'x', paxGlobal: 'g', longName: 'L', longLink: 'K' } as const;

/** An entry's header. Its names have one character for each byte, since they need not be UTF-8. */
export interface Header {
  kind: string;
  name: string;
  link: string;
  mode: number;
  size: number;
  /** In seconds. */
  modified: number;
}

// Each field's offset and length in a ustar block.
const fields = {
  name: [0, 100], mode: [100, 8], size: [124, 12], modified: [136, 12], checksum: [148, 8],
  kind: [156, 1], link: [157, 100], magic: [257, 8], prefix: [345, 155],
} as const;
type Field = keyof typeof fields;

const largestOctal = 8 ** 11 - 1;

export const toBytes = (name: string): Buffer => Buffer.from(name, 'latin1');
export const quote = (name: string): string => JSON.stringify(toBytes(name).toString().slice(0, 200));
export const padding = (size: number): number => (blockSize - size % blockSize) % blockSize;
export const untilNul = (bytes: Buffer): string => bytes.toString('latin1').split('\0', 1)[0] ?? '';

function slice(block: Buffer, field: Field): Buffer {
  const [offset, length] = fields[field];
  return block.subarray(offset, offset + length);
}

function checksum(block: Buffer): number {
  const sum = (bytes: Buffer) => bytes.reduce((total, byte) => total + byte, 0);
  return sum(block) - sum(slice(block, 'checksum')) + sum(Buffer.alloc(8, ' '));
}

function number(block: Buffer, field: Field): number {
  const bytes = slice(block, field);
  const first = bytes.readUInt8();
  // GNU tar writes what octal cannot hold in two's complement, after a marker bit.
  if (first >= 0x80) return Number(BigInt.asIntN(8 * bytes.length - 1, BigInt(`0x${bytes.toString('hex')}`)));
  const digits = untilNul(bytes).trim();
  if (!/^[0-7]*$/.test(digits)) throw new ArchiveError('it is not an uncompressed tar archive');
  return parseInt(`0${digits}`, 8);
}

export function decode(block: Buffer): Header {
  if (number(block, 'checksum') !== checksum(block)) throw new ArchiveError('it is not an uncompressed tar archive');
  const text = (field: Field) => untilNul(slice(block, field));
  const prefix = text('magic') === 'ustar' ? text('prefix') : '';
  return {
    kind: text('kind') || kinds.file,
    name: prefix ? `${prefix}/${text('name')}` : text('name'),
    link: text('link'),
    mode: number(block, 'mode') & 0o777,
    size: number(block, 'size'),
    modified: number(block, 'modified'),
  };
}

/** Reads PAX records, each of which is "length key=value\n", into the fields that they replace. */
export function decodePax(bytes: Buffer): Partial<Header> {
  const header: Partial<Header> = {};
  for (let rest = bytes.toString('latin1'); rest;) {
    const length = parseInt(rest.slice(0, 8), 10);
    const [, key, value = ''] = (length <= rest.length ? /^\d+ ([^=]+)=(.*)\n$/s.exec(rest.slice(0, length)) : null) ?? [];
    if (key === undefined) throw new ArchiveError('a PAX record is malformed');
    if (key.startsWith('GNU.sparse.')) throw new ArchiveError('it has a sparse file, which could unpack to any size');
    if (key === 'path') header.name = value;
    if (key === 'linkpath') header.link = value;
    if (key === 'size') header.size = Number(value);
    if (key === 'mtime') header.modified = Number(value);
    rest = rest.slice(length);
  }
  return header;
}

function encodeBlock(header: Header): Buffer {
  const block = Buffer.alloc(blockSize);
  const put = (field: Field, text: string) => slice(block, field).write(text, 'latin1');
  const putOctal = (field: Field, value: number) =>
    put(field, Math.max(0, Math.min(Math.floor(value), largestOctal)).toString(8).padStart(fields[field][1] - 1, '0'));
  for (const field of ['name', 'link', 'kind'] as const) put(field, header[field]);
  for (const field of ['mode', 'size', 'modified'] as const) putOctal(field, header[field]);
  put('magic', 'ustar\x0000');
  putOctal('checksum', checksum(block));
  return block;
}

function paxRecord(key: string, value: string): string {
  const rest = ` ${key}=${value}\n`;
  // The length counts its own digits.
  let length = rest.length;
  while (String(length).length + rest.length !== length) length++;
  return String(length) + rest;
}

/** A header's block, after PAX records for whatever does not fit in it. */
export function encode(header: Header): Buffer {
  const records = toBytes([
    header.name.length > fields.name[1] ? paxRecord('path', header.name) : '',
    header.link.length > fields.link[1] ? paxRecord('linkpath', header.link) : '',
    header.size > largestOctal ? paxRecord('size', String(header.size)) : '',
  ].join(''));
  if (records.length === 0) return encodeBlock(header);
  const extension = encodeBlock({ ...header, kind: kinds.pax, link: '', size: records.length });
  return Buffer.concat([extension, records, Buffer.alloc(padding(records.length)), encodeBlock(header)]);
}
