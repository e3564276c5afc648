import type { Agent } from 'node:http';
import type { CallOptions } from './call.js';
import { failure } from './errors.js';
import { exchange, readJSON, serverURL } from './http.js';
import { sleep } from './time.js';

export interface LoginOptions extends CallOptions {
  /** Is given a page for the person to open, and the code to check there. */
  show: (page: string, code: string) => unknown;
  /** Offers that tenant's issuers. */
  tenant?: string;
  agent?: Agent;
}

/** A person's credential. */
export interface SignIn {
  token: string;
  expiresAt: Date;
}

interface Device {
  device_code: string;
  user_code: string;
  verification_uri_complete: string;
  interval?: number;
}

/** Signs a person in by the device flow of RFC 8628, and waits until they have confirmed. */
export async function login(url: string, { show, tenant = '', agent, signal }: LoginOptions): Promise<SignIn> {
  // The reply is an OAuth error, a problem document, or what was asked for.
  async function post<T>(step: string, form: Record<string, string>, tolerated: string[] = []) {
    const body = new URLSearchParams({ client_id: 'bulkhead-cli', ...form }).toString();
    const headers = { 'Content-Type': 'application/x-www-form-urlencoded' };
    const reply = await exchange(new URL(`${serverURL(url)}/auth/device/${step}`), { method: 'POST', headers, body, agent, signal });
    const answer = await readJSON<T & { error?: string; code?: string; detail?: string }>(reply, signal);
    const code = answer.error ?? answer.code ?? 'internal';
    if (reply.statusCode === 200 || tolerated.includes(code)) return answer;
    throw failure(reply.statusCode ?? 0, code, answer.detail ?? 'the sign-in failed');
  }

  const device = await post<Device>('code', { tenant });
  await show(device.verification_uri_complete, device.user_code);
  const grant = { grant_type: 'urn:ietf:params:oauth:grant-type:device_code', device_code: device.device_code };
  for (let interval = device.interval ?? 5; ;) {
    await sleep(interval * 1000, signal);
    const answer = await post<{ access_token: string; expires_in: number }>('token', grant, ['authorization_pending', 'slow_down']);
    if (!answer.error) return { token: answer.access_token, expiresAt: new Date(Date.now() + answer.expires_in * 1000) };
    if (answer.error === 'slow_down') interval += 5;
  }
}
