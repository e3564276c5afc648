// @ts-check
// Plays a terminal's recording.
const screen = /** @type {HTMLElement} */ (document.getElementById('player'));
Reflect.get(window, 'AsciinemaPlayer').create(screen.dataset.address, screen, {
  controls: true,
  idleTimeLimit: 2,
  preload: true,
  terminalFontFamily: getComputedStyle(screen).getPropertyValue('--mono'),
});
