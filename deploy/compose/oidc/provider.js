// An OpenID provider with one person, "operator", and one client, Bulkhead. It is for a
// deployment on loopback. One that others reach needs your organisation's provider.
import { createHash, createPrivateKey, randomUUID, timingSafeEqual } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import Provider from 'oidc-provider';

const { ISSUER, REDIRECT_URI } = process.env;
const person = 'operator';
const secret = (name) => readFileSync(`/run/secrets/${name}`, 'utf8').trim();
const digest = (value) => createHash('sha256').update(value).digest();
const password = digest(secret('operator-password'));

const provider = new Provider(ISSUER, {
  clients: [{ client_id: 'bulkhead', client_secret: secret('oidc-client-secret'), redirect_uris: [REDIRECT_URI] }],
  jwks: { keys: [createPrivateKey(secret('oidc-signing.key')).export({ format: 'jwk' })] },
  cookies: { keys: [randomUUID()] },
  pkce: { required: () => true },
  claims: { openid: ['sub'], profile: ['name'] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, name: sub }) }),
  ttl: { AccessToken: 600, Grant: 3600, IdToken: 600, Interaction: 600, Session: 3600 },
  // The stock pages take any password, and load fonts from the internet.
  features: { devInteractions: { enabled: false }, rpInitiatedLogout: { enabled: false } },
  renderError: (ctx, out) => {
    ctx.body = out;
  },
});

function showForm(response, status, notice) {
  response.writeHead(status, {
    'Content-Type': 'text/html; charset=utf-8',
    'Content-Security-Policy': "default-src 'none'; frame-ancestors 'none'",
    'Cache-Control': 'no-store',
  }).end(`<!doctype html><html lang="en"><title>Sign in</title>
<h1>Sign in to Bulkhead</h1>
<p>${notice} The password is in <code>deploy/compose/secrets/operator-password</code>.</p>
<form method="post">
<p><label>Name <input name="name" value="${person}" autocomplete="username" required></label></p>
<p><label>Password <input name="password" type="password" autocomplete="current-password" required autofocus></label></p>
<button>Sign in</button>
</form>`);
}

async function signIn(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method !== 'POST') {
    return showForm(response, 200, '');
  } else if (!(Number(request.headers['content-length']) <= 4096)) {
    return response.writeHead(413).end();
  }
  const form = new URLSearchParams(await text(request));
  if (form.get('name') !== person || !timingSafeEqual(digest(form.get('password') ?? ''), password)) {
    return showForm(response, 401, 'That name or password is wrong.');
  }
  const grant = new provider.Grant({ accountId: person, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId: person }, consent: { grantId: await grant.save() } });
}

const protocol = provider.callback();
createServer((request, response) => {
  if (request.url.startsWith('/interaction/')) {
    signIn(request, response).catch(() => response.writeHead(400).end('This sign-in has expired. Start again from Bulkhead.'));
  } else {
    protocol(request, response);
  }
}).listen(new URL(ISSUER).port);

process.on('SIGTERM', () => process.exit());
