import { setTimeout as delay } from 'node:timers/promises';

// The server sends a heartbeat for each five seconds of silence.
const longestSilence = 30_000;

/** Rejects with the signal's own reason, as every call does. */
export async function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  await delay(milliseconds, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** Waits for word from the server, and calls `giveUp`, which must end that wait, if six heartbeats are missed. */
export async function unlessSilent<T>(word: Promise<T>, giveUp: (reason: Error) => void): Promise<T> {
  const timer = setTimeout(() => { giveUp(new Error('the server has gone silent')); }, longestSilence);
  try {
    return await word;
  } finally {
    clearTimeout(timer);
  }
}

/** Calls `abort` when a signal fires, until `source` closes. */
export function abortUntilClosed(source: NodeJS.EventEmitter, signal: AbortSignal | undefined, abort: () => void): void {
  signal?.addEventListener('abort', abort);
  source.once('close', () => signal?.removeEventListener('abort', abort));
}
