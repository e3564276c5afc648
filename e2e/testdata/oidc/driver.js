// Lets a Go test drive Chromium. Each line of input is {tab, call, args}, and gets
// one of {result} or {error}. A call is a method of Playwright's Page, or of `extras`.
// Every tab is a browser of its own.
//
//   node driver.js CHROMIUM
import { createInterface } from 'node:readline';
import axe from 'axe-core';
import { launch } from './chromium.js';

const browser = await launch(process.argv[2]);
const pages = new Map();
const complaints = [];

async function open() {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  page.setDefaultTimeout(20_000);
  page.on('dialog', (dialog) => {
    if (dialog.type() !== 'confirm') complaints.push(`a script ran: ${dialog.message()}`);
    return dialog.accept();
  });
  page.on('pageerror', (error) => complaints.push(`${page.url()}: ${error}`));
  page.on('console', (message) => {
    if (message.text().includes('Content Security Policy')) complaints.push(`${page.url()}: ${message.text()}`);
  });
  page.on('request', (request) => {
    if (!/^http:\/\/127\.0\.0\.[12]:/.test(request.url())) complaints.push(`a request left for ${request.url()}`);
  });
  return page;
}

const extras = {
  complaints: () => complaints.splice(0),
  goto: async (page, address) => (await page.goto(address)).status(),
  waitForSelector: async (page, ...args) => void (await page.waitForSelector(...args)),
  screenshot: async (page, options) => void (await page.screenshot(options)),
  follow: async (page, selector) => void (await Promise.all([page.waitForEvent('load'), page.click(selector)])),
  keys: (page, text) => page.keyboard.type(text),
  key: (page, name) => page.keyboard.press(name),
  offline: (page, offline) => page.context().setOffline(offline),
  async download(page, selector) {
    const [download] = await Promise.all([page.waitForEvent('download'), page.click(selector)]);
    return Buffer.concat(await (await download.createReadStream()).toArray()).toString();
  },
  async violations(page) {
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate('axe.run({ resultTypes: ["violations"] })');
    return violations
      .filter(({ impact }) => impact === 'serious' || impact === 'critical')
      .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 200)}: ${nodes[0].failureSummary}`);
  },
};

try {
  for await (const line of createInterface({ input: process.stdin })) {
    const { tab, call, args } = JSON.parse(line);
    try {
      if (!pages.has(tab)) pages.set(tab, await open());
      const page = pages.get(tab);
      const result = await (call in extras ? extras[call](page, ...args) : page[call](...args));
      console.log(JSON.stringify({ result }));
    } catch (error) {
      const shown = await pages.get(tab)?.innerText('body').catch(String);
      console.log(JSON.stringify({ error: `${error.message}\non ${pages.get(tab)?.url()}:\n${shown?.slice(0, 2000)}` }));
    }
  }
} finally {
  await browser.close();
}
