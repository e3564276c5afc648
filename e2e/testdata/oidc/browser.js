// Confirms a device in Chromium, signing in on the way, and signs out once its
// standard input closes. It prints the text of Bulkhead's pages as JSON.
//
//   node browser.js CHROMIUM PAGE CLAIMS
//
// BULKHEAD_E2E_SCREENSHOTS names a directory for a picture of each page.
import { text } from 'node:stream/consumers';
import { launch } from './chromium.js';

const [executablePath, start, claims] = process.argv.slice(2);
const screenshots = process.env.BULKHEAD_E2E_SCREENSHOTS;

const browser = await launch(executablePath);
try {
  const page = await browser.newPage({ viewport: { width: 800, height: 500 } });
  const seen = { pages: {}, complaints: [] };
  page.on('dialog', (dialog) => {
    seen.complaints.push(`a script ran: ${dialog.message()}`);
    return dialog.dismiss();
  });
  page.on('console', (message) => {
    if (message.text().includes('Content Security Policy')) seen.complaints.push(message.text());
  });
  const read = async (name) => {
    seen.pages[name] = await page.innerText('body');
    if (screenshots) await page.screenshot({ path: `${screenshots}/${name}.png` });
  };
  const press = (selector) => Promise.all([page.waitForEvent('load'), page.click(selector)]);

  await page.goto(start);
  await read('chooser');
  await press('a[href*="issuer=sso"]');
  await page.fill('[name=claims]', claims);
  await press('button');
  await read('device');
  await press('[name=decision][value=approve]');
  await read('approved');
  await page.goto(new URL('/auth/me', start).href);
  await read('me');
  await text(process.stdin);
  await press('form[action$="/auth/logout"] button');
  await read('signed-out');
  console.log(JSON.stringify(seen));
} finally {
  await browser.close();
}
