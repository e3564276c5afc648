// Drives a session's Chromium through the API, and prints what each of the pages shows.
import { chromium } from 'playwright-core';

const [endpoint, ...addresses] = process.argv.slice(2);
const browser = await chromium.connectOverCDP(endpoint, {
  headers: { Authorization: `Bearer ${process.env.BULKHEAD_API_KEY}` },
  timeout: 120_000,
});
for (const address of addresses) {
  const page = await browser.newPage();
  try {
    await page.goto(address);
    console.log(await page.innerText('body'), (await page.screenshot()).toString('latin1', 1, 4));
  } catch (error) {
    console.log(error.message.split('\n')[0]);
  }
}
await browser.close();
