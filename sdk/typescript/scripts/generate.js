// Writes src/generated from docs/openapi.json. With --check, it fails if that would change anything.
import { readFileSync, writeFileSync } from 'node:fs';

const api = JSON.parse(readFileSync(new URL('../../../docs/openapi.json', import.meta.url), 'utf8'));

// These take no Idempotency-Key, and the API promises that repeating them changes nothing more.
const harmlessTwice = ['delete-session', 'kill', 'kill-session'];

const primitives = { string: 'string', integer: 'number', number: 'number', boolean: 'boolean' };
const camel = (name) => name.replace(/[-_](\w)/g, (_, letter) => letter.toUpperCase());
const referred = (schema) => schema?.$ref?.split('/').at(-1);
const indent = (lines) => lines.map((line) => line && `  ${line}`);

function comment(...parts) {
  const text = parts.filter(Boolean).join('. ').replaceAll('*/', '*\\/').replace(/\s+/g, ' ');
  return text ? [`/** ${text} */`] : [];
}

function typeOf(schema, prefix) {
  const type = [schema.type].flat()[0];
  if (schema.$ref) return prefix + referred(schema);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(' | ');
  if (type === 'array') return `Array<${typeOf(schema.items, prefix)}>`;
  if (type === 'object' && !schema.properties) return `{ [name: string]: ${typeOf(schema.additionalProperties || {}, prefix)} }`;
  if (type === undefined && !schema.oneOf && !schema.anyOf && !schema.allOf) return 'unknown';
  if (type in primitives) return primitives[type];
  throw new Error(`no TypeScript type for ${JSON.stringify(schema)}`);
}

function member(name, schema, required, prefix = '') {
  // An optional field is left out, never null.
  const nullable = required && [schema.type].flat().includes('null') ? ' | null' : '';
  const key = /^\w+$/.test(name) ? name : JSON.stringify(name);
  return [...comment(schema.description), `${key}${required ? '' : '?'}: ${typeOf(schema, prefix)}${nullable};`];
}

function declaration([name, { properties = {}, required = [] }]) {
  const members = Object.entries(properties).flatMap(([field, schema]) => member(field, schema, required.includes(field)));
  return ['', `export interface ${name} {`, ...indent(members), '}'];
}

// reply names the transport's method that reads an operation's reply, and what that returns.
function reply(responses) {
  if (responses[101]) return ['socket', 'Promise<Socket>'];
  const success = Object.entries(responses).find(([status]) => status.startsWith('2'))[1];
  const [media, content] = Object.entries(success.content ?? {})[0] ?? [];
  const name = referred(content?.schema);
  if (!media) return ['empty', 'Promise<void>'];
  if (name && media === 'application/x-ndjson') return ['lines', `Promise<Lines<schema.${name}>>`];
  if (media !== 'application/json') return ['bytes', 'Promise<Readable>'];
  if (name.startsWith('Page')) return ['list', `List<schema.${name.slice('Page'.length)}>`];
  return ['json', `Promise<schema.${name}>`];
}

function bodyParameter(media, { schema }, { required }) {
  if (media === 'application/yaml') return 'body: string | Uint8Array';
  if (media !== 'application/json') return 'body: Bytes';
  const optional = !required && !api.components.schemas[referred(schema)].required?.length;
  return `body: ${typeOf(schema, 'schema.')}${optional ? ' = {}' : ''}`;
}

function operation(path, method, { operationId, summary, description, parameters = [], requestBody, responses }) {
  const name = camel(operationId);
  const query = parameters.filter((p) => p.in === 'query');
  const keyed = parameters.some((p) => p.name === 'Idempotency-Key');
  const [media, content] = Object.entries(requestBody?.content ?? {})[0] ?? [];
  const [reader, result] = reply(responses);
  const base = keyed ? 'KeyedOptions' : 'CallOptions';
  const options = query.length ? `${name[0].toUpperCase()}${name.slice(1)}Options` : base;

  const signature = [
    ...[...path.matchAll(/{(\w+)}/g)].map(([, id]) => `${camel(id)}: ${typeOf(parameters.find((p) => p.name === id).schema)}`),
    media && bodyParameter(media, content, requestBody),
    `options${query.some((p) => p.required) ? '' : '?'}: ${options}`,
  ];
  const call = [
    `method: '${method.toUpperCase()}'`,
    `path: route\`${path.replace(/{(\w+)}/g, (_, id) => `\${${camel(id)}}`)}\``,
    media && (media === 'application/json' ? 'json: body' : `body, media: '${media}'`),
    keyed && 'keyed: true',
    harmlessTwice.includes(operationId) && 'repeatable: true',
    'options',
  ];
  const members = query.flatMap((p) => member(p.name, p.schema, p.required, 'schema.'));
  return {
    options: query.length ? ['', `export interface ${options} extends ${base} {`, ...indent(members), '}'] : [],
    method: [
      '',
      ...comment(summary, description),
      `${name}(${signature.filter(Boolean).join(', ')}): ${result} {`,
      `  return this.#transport.${reader}({ ${call.filter(Boolean).join(', ')} });`,
      '}',
    ],
  };
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, described]) => operation(path, method, described)));

const files = {
  'schema.ts': Object.entries(api.components.schemas).filter(([name]) => !name.startsWith('Page')).flatMap(declaration),
  'api.ts': [
    '',
    "import type { Readable } from 'node:stream';",
    "import { route, type Bytes, type CallOptions, type KeyedOptions } from '../call.js';",
    "import type { Lines } from '../lines.js';",
    "import type { List } from '../list.js';",
    "import type { Socket } from '../socket.js';",
    "import type { Transport } from '../transport.js';",
    "import type * as schema from './schema.js';",
    ...operations.flatMap((o) => o.options),
    '',
    '/** Every operation of the API, under its operationId. */',
    'export class Api {',
    ...indent(['readonly #transport: Transport;', '', 'constructor(transport: Transport) {', '  this.#transport = transport;', '}']),
    ...indent(operations.flatMap((o) => o.method)),
    '}',
  ],
};

for (const [name, lines] of Object.entries(files)) {
  const file = new URL(`../src/generated/${name}`, import.meta.url);
  const text = ['// Code generated by scripts/generate.js from docs/openapi.json. DO NOT EDIT.', ...lines, ''].join('\n');
  if (!process.argv.includes('--check')) {
    writeFileSync(file, text);
  } else if (readFileSync(file, 'utf8') !== text) {
    console.error(`sdk/typescript/src/generated/${name} is stale; run \`npm run generate\` in sdk/typescript`);
    process.exitCode = 1;
  }
}
