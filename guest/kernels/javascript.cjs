// The JavaScript kernel. kernel.go has the protocol. It evaluates through the inspector, whose
// console mode allows `await` at the top and declaring a name again.
// All is in a block, since cells share the global scope.
{
  const fs = require('node:fs');
  const inspector = require('node:inspector');
  const net = require('node:net');
  const { setImmediate } = require('node:timers');
  const util = require('node:util');
  const vm = require('node:vm');

  const hooks = { /** @type {unknown} */ value: undefined, start() {}, load: (/** @type {string} */ name, /** @type {any} */ options) => import(name, options) };
  Object.defineProperty(globalThis, '__kernel', { value: hooks });
  const session = new inspector.Session();
  session.connect();

  /** @param {unknown} message */
  const reply = (message) => fs.writeFileSync(4, JSON.stringify(message) + '\n');

  /** @param {any} value */
  const describe = (value) => {
    /** @type {Record<string, unknown>} */
    const result = { text: util.inspect(value, { depth: 4 }) };
    if (Array.isArray(value) || value?.constructor === Object) {
      try {
        result.json = JSON.parse(JSON.stringify(value));
      } catch {
        // It has a cycle or a BigInt, and is shown as text alone.
      }
    } else if (Buffer.isBuffer(value) && value.toString('latin1', 0, 4) === '\x89PNG') {
      result.png = value.toString('base64');
    }
    return result;
  };
  const display = (/** @type {unknown} */ value) => reply({ result: describe(value) });
  display.html = (/** @type {string} */ html) => reply({ result: { text: String(html), html: String(html) } });
  Object.assign(globalThis, { display });

  /** @param {string} code */
  const parses = (code) => {
    try {
      return Boolean(new vm.Script(`(async () => {${code}\n})`));
    } catch {
      return false;
    }
  };

  /** Turns `a, {b as c}` or `* as d` into declarations. */
  const declare = (/** @type {string} */ names, /** @type {string} */ loaded) =>
    (names.match(/\{[^}]*\}|[^,\s][^,]*/g) ?? []).map((part) => {
      const target = part.startsWith('{') ? part.replaceAll(/\s+as\s+/g, ': ') : part.startsWith('*') ? part.replace(/\*\s*as/, '') : `{default: ${part}}`;
      return `const ${target} = ${loaded};`;
    }).join('');

  // The inspector cannot import, so imports become calls. A match is code, and not
  // part of a string or comment, if a stray character in its place breaks the syntax.
  const IMPORT = /(?<![\w$.])import(?=\s*\()|^[ \t]*import\s+(?:([\w$*{}\s,]+?)\s+from\s*)?(['"][^'"\n]+['"])/gm;
  /** @param {string} code */
  const withImports = (code) => {
    const rewrite = (/** @type {(at: number, match: string, call: string) => string} */ choose) =>
      code.replace(IMPORT, (match, names, name, at) => {
        const loaded = `await __kernel.load(${name})`;
        return choose(at, match, !name ? '__kernel.load' : names ? declare(names, loaded) : `void ${loaded};`);
      });
    const isCode = (/** @type {number} */ spoiled) => !parses(rewrite((at, match, call) => (at === spoiled ? match.replace('import', '@') : call)));
    return rewrite((at, match, call) => (isCode(at) ? call : match));
  };

  /** @param {inspector.Runtime.RemoteObject} remote */
  const valueOf = ({ objectId, value, unserializableValue }) => {
    session.post('Runtime.evaluate', { expression: '__kernel', objectGroup: 'cell' }, (_, { result }) =>
      session.post('Runtime.callFunctionOn', {
        objectId: result.objectId, functionDeclaration: 'function (value) { this.value = value }', arguments: [{ objectId, value, unserializableValue }],
      }));
    return hooks.value;
  };

  const interrupted = () => Object.assign(new Error('the cell was interrupted'), { name: 'Interrupted', stack: 'Interrupted: the cell was interrupted' });
  /** @type {(() => void) | undefined} */
  let interrupt;

  /** @returns {Promise<{value: unknown}>} */
  const evaluate = (/** @type {string} */ code, /** @type {string} */ number) => new Promise((resolve, reject) => {
    interrupt = () => reject(interrupted());
    const request = { expression: `${withImports(code)}\n//# sourceURL=cell-${number}`, replMode: true, awaitPromise: true, objectGroup: 'cell' };
    hooks.start = () => session.post('Runtime.evaluate', request, (error, reply) => {
      if (error) return; // it was interrupted
      const answer = /** @type {import('node:inspector').Runtime.EvaluateReturnType} */ (reply);
      const value = /** @type {unknown} */ (valueOf(answer.result));
      if (answer.exceptionDetails) reject(value);
      else if (util.types.isPromise(value)) value.then((value) => resolve({ value }), reject);
      else resolve({ value });
    });
    try {
      vm.runInThisContext('__kernel.start()', { breakOnSigint: true });
    } catch {
      reject(interrupted());
    }
  });

  /** @param {any} error */
  const exceptionOf = (error) => {
    if (!util.types.isNativeError(error)) return { name: 'Error', value: util.format(error), traceback: `Uncaught ${util.inspect(error)}` };
    return { name: String(error.name), value: String(error.message), traceback: String(error.stack).replace(/\n +at Session\.post [^]*/, '') };
  };

  /** @param {string[]} fields */
  const run = async ([number, ...fields]) => {
    const env = fields.slice(0, -2).map((pair) => pair.split(/=(.*)/s));
    const before = { ...process.env };
    Object.assign(process.env, Object.fromEntries(env));
    let status = 0;
    try {
      const { value } = await evaluate(fields[fields.length - 1], number);
      if (value !== undefined) reply({ result: { ...describe(value), main: true } });
    } catch (error) {
      const exception = exceptionOf(error);
      reply({ exception });
      status = exception.name === 'Interrupted' ? 130 : 1;
    }
    interrupt = undefined;
    for (const [name] of env) {
      if (name in before) process.env[name] = before[name];
      else delete process.env[name];
    }
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' });
    // What the pipes had no room for is still queued.
    for (const stream of [process.stdout, process.stderr]) {
      if (stream.writableLength) await new Promise((resolve) => stream.write('', resolve));
    }
    // A whole turn of the event loop takes up a signal that came too late, or it would stop the next cell.
    setImmediate(() => setImmediate(reply, status));
  };

  process.on('SIGINT', () => interrupt?.());
  process.on('SIGURG', () => interrupt && process.kill(0, 'SIGINT')); // interrupt.go says why
  process.on('uncaughtException', (error) => console.error('Uncaught', error));
  let received = '';
  new net.Socket({ fd: 3, writable: false }).setEncoding('utf8').on('data', (chunk) => {
    const fields = (received += chunk).split('\0').slice(0, -1);
    if (fields.length > 2 && fields.indexOf('') < fields.length - 1 && fields.includes('')) {
      received = '';
      run(fields);
    }
  });
}
