// Carries out ../scenarios.yaml through the installed package.
import { Client } from 'bulkhead-sandbox';
import * as code from './code.js';
import * as commands from './commands.js';
import * as control from './control.js';
import * as files from './files.js';
import * as state from './state.js';
import type { Scenario } from './support.js';

const scenarios: Partial<Record<string, Scenario>> = { ...code, ...commands, ...control, ...files, ...state };

const client = new Client();
await using session = await client.createSession({ policy: 'open' });
for (const name of process.argv.slice(2)) {
  try {
    const scenario = scenarios[name];
    if (!scenario) throw new Error('there is no such scenario');
    const url = process.env[`PROXY_${name.toUpperCase()}`];
    const observed = await scenario({ client, session, proxied: url ? client.with({ url }) : client });
    console.log(JSON.stringify({ scenario: name, observed }));
  } catch (error) {
    console.log(JSON.stringify({ scenario: name, failure: error instanceof Error ? error.stack : String(error) }));
  }
}
