// @ts-check
// What every page needs beyond htmx. Nothing here turns text into markup.
const MOST_RECORDS = 1000;
const root = document.documentElement;

/** @param {string} selector @param {(element: HTMLElement) => void} act */
function onClick(selector, act) {
  document.addEventListener('click', ({ target }) => {
    const element = target instanceof Element && target.closest(selector);
    if (element instanceof HTMLElement) act(element);
  });
}

onClick('[data-theme-switch]', () => {
  const dark = root.dataset.theme ? root.dataset.theme === 'dark' : matchMedia('(prefers-color-scheme: dark)').matches;
  localStorage.setItem('theme', (root.dataset.theme = dark ? 'light' : 'dark'));
});

onClick('[data-copy]', async (button) => {
  const shown = button.previousElementSibling ?? button;
  getSelection()?.selectAllChildren(shown); // without TLS there is no clipboard
  await navigator.clipboard?.writeText(shown.textContent ?? '');
  button.textContent = navigator.clipboard ? 'Copied' : 'Selected';
});

onClick('[data-line]', (button) => {
  const editor = document.querySelector('textarea');
  const lines = editor?.value.split('\n').slice(0, Number(button.dataset.line)) ?? [];
  const end = lines.join('\n').length;
  editor?.focus();
  editor?.setSelectionRange(end - (lines.at(-1)?.length ?? 0), end);
});

onClick('a[href^="/"]:not([href*="/api/"])', () => {
  root.classList.add('leaving');
  setTimeout(() => root.classList.remove('leaving'), 4000);
});
addEventListener('pageshow', () => root.classList.remove('leaving'));

document.addEventListener('keydown', ({ key }) => {
  if (key === 'Escape') document.querySelector('.menu')?.removeAttribute('open');
});
document.querySelector('.side [aria-current]')?.scrollIntoView({ block: 'nearest', inline: 'center' });
document.querySelector('.tabs [aria-current]')?.scrollIntoView({ block: 'nearest', inline: 'center' });

/** @typedef {{ sourceElement: Element, request: { method: string }, response?: { status: number } }} Call */

/** @param {string} name @param {(call: Call, event: Event) => void} act */
function onCall(name, act) {
  document.addEventListener(`htmx:${name}`, (event) => {
    const call = event instanceof CustomEvent && event.detail.ctx;
    if (call) act(call, event);
  });
}

/** @type {Set<Element>} */
const failing = new Set();

/** @param {Call} call @param {boolean} failed */
function notePoll({ sourceElement }, failed) {
  if (failed) failing.add(sourceElement);
  else failing.delete(sourceElement);
  document.getElementById('offline')?.toggleAttribute('hidden', failing.size === 0);
}

onCall('before:request', ({ request }, event) => {
  if (document.hidden && request.method === 'GET') event.preventDefault();
});

onCall('after:request', (call) => {
  if (call.request.method === 'GET') notePoll(call, (call.response?.status ?? 500) >= 400);
});

onCall('error', (call) => {
  if (call.request.method === 'GET') return notePoll(call, true);
  if (!call.sourceElement.matches('form')) return;
  const note = Object.assign(document.createElement('p'), {
    className: 'note bad',
    role: 'alert',
    textContent: 'The server did not answer, so this may or may not have been done. Check before you try again.',
  });
  call.sourceElement.querySelector('.result')?.replaceChildren(note);
});

// A timeline that is left open keeps only its latest records.
const timeline = document.getElementById('timeline');
if (timeline) {
  new MutationObserver(() => {
    const dropped = [...timeline.children].slice(MOST_RECORDS);
    if (dropped.length === 0) return;
    dropped.forEach((row) => row.remove());
    const older = new URL(location.href);
    older.searchParams.set('cursor', timeline.lastElementChild?.getAttribute('data-index') ?? '');
    const pager = document.querySelector('.pager') ?? Object.assign(document.createElement('p'), { className: 'row pager' });
    pager.replaceChildren(Object.assign(document.createElement('a'), { className: 'button', href: older.href, textContent: 'More' }));
    timeline.parentElement?.after(pager);
  }).observe(timeline, { childList: true });
}
