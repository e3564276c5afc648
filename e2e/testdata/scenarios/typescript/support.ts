import {
  ApprovalRequiredError, Client, DeniedError, KilledError, APIError, QuotaExceededError, type Session,
} from 'bulkhead-sandbox';

export type Scenario = (fixtures: { client: Client; proxied: Client; session: Session }) => Promise<object>;

export function fixture(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set`);
  return value;
}

export const owner = new Client({ token: fixture('OWNER_TOKEN') });

/** The error, of that class, that a call must end in. */
export async function thrown<T>(call: Promise<unknown>, type: new (...args: never[]) => T): Promise<T> {
  try {
    await call;
  } catch (error) {
    if (error instanceof type) return error;
    throw error;
  }
  throw new Error('the call succeeded');
}

const kinds = { denied: DeniedError, pending: ApprovalRequiredError, quota: QuotaExceededError, killed: KilledError };

export function classify(error: APIError) {
  const matching = Object.entries(kinds).filter(([, type]) => error instanceof type);
  return { kind: matching.map(([kind]) => kind).join() || 'other', code: error.code };
}

export const refusal = async (call: Promise<unknown>) => classify(await thrown(call, APIError));

export async function first<T>(items: AsyncIterable<T>): Promise<T> {
  for await (const item of items) return item;
  throw new Error('there was nothing');
}
