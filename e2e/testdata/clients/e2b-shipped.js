import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Sandbox } from '@e2b/code-interpreter';

test('the default template has pandas and matplotlib', async (t) => {
  const box = await Sandbox.create();
  t.after(() => box.kill());
  const { results } = await box.runCode("import pandas\nframe = pandas.DataFrame({'a': [1, 2]})\nframe.plot()\nframe");
  assert.deepEqual([results[0].data, Buffer.from(results[1].png, 'base64').toString('latin1', 1, 4)], [{ a: [1, 2] }, 'PNG']);
});
