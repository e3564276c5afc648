// @ts-check
// A shell in a sandbox. What it prints is hostile, so it gets no links and no clipboard.
import { Terminal } from './vendor/xterm-6.0.0/xterm.mjs';
import { FitAddon } from './vendor/xterm-addon-fit-0.11.0/addon-fit.mjs';

const MOST_QUEUED = 8 << 20;
const [screen, state, connect] = ['terminal', 'terminal-state', 'connect'].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);
const terminal = new Terminal({
  fontFamily: getComputedStyle(screen).getPropertyValue('--mono'),
  fontSize: 13,
  minimumContrastRatio: 4.5,
  theme: { background: '#0b0c0e', foreground: '#e6e8ec' },
  linkHandler: { activate() {} },
});
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(screen);
terminal.attachCustomKeyEventHandler((/** @type {KeyboardEvent} */ event) => !(event.key === 'Tab' && event.shiftKey));
new ResizeObserver(() => fit.fit()).observe(screen);

/** @type {WebSocket | undefined} */
let socket;

/** @param {string | Uint8Array<ArrayBuffer>} message */
function send(message) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(message);
}

terminal.onData((/** @type {string} */ typed) => send(new TextEncoder().encode(typed)));
terminal.onResize((/** @type {{rows: number, cols: number}} */ size) => send(JSON.stringify({ type: 'resize', ...size })));

connect.addEventListener('click', () => {
  const address = new URL(`${screen.dataset.address}&rows=${terminal.rows}&cols=${terminal.cols}`, location.href);
  address.protocol = address.protocol.replace('http', 'ws');
  let ending = '';
  let queued = 0;
  state.textContent = 'Connecting…';
  connect.hidden = true;
  terminal.focus();
  socket = new WebSocket(address);
  socket.binaryType = 'arraybuffer';
  socket.addEventListener('open', () => (state.textContent = 'Connected. All of this is recorded.'));
  socket.addEventListener('message', ({ data }) => {
    if (typeof data === 'string') {
      ending = JSON.parse(data).error?.detail ?? ending;
    } else if ((queued += data.byteLength) > MOST_QUEUED) {
      ending = 'it printed faster than a browser can show';
      socket?.close();
    } else {
      terminal.write(new Uint8Array(data), () => (queued -= data.byteLength));
    }
  });
  socket.addEventListener('close', ({ reason }) => {
    // A browser does not tell why a handshake failed.
    state.textContent = `Closed: ${ending || reason || 'it was refused or lost. If a gate holds shells, see Approvals'}.`;
    connect.hidden = false;
  });
});
