import type { ExecResult, Problem, QuotaExcess } from './generated/schema.js';

/** The base of this package's errors. */
export class BulkheadError extends Error {
  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** The server could not be reached, or something else answered in its place. */
export class ConnectionFailedError extends BulkheadError {}

/** A stream stopped without its last event. The command may well be running still. */
export class StreamBrokenError extends ConnectionFailedError {}

/** An archive is malformed, or tries to leave its target. */
export class ArchiveError extends BulkheadError {}

/** A command has finished, but part of its output was dropped while nobody was attached. */
export class OutputGapError extends BulkheadError {
  constructor(readonly missing: number, readonly result: ExecResult) {
    super(`${String(missing)} bytes of the output are no longer kept`);
  }
}

/** A refusal by the API. Branch on `code`, or on one of the subclasses. */
export class APIError extends BulkheadError {
  readonly code: string;
  readonly status: number;
  /** Whether the same request may succeed later. */
  readonly retryable: boolean;

  constructor(readonly problem: Problem) {
    super(`${problem.detail} (${problem.code})`);
    ({ code: this.code, status: this.status, retryable: this.retryable } = problem);
  }
}

/** A policy, the caller's rights or an approver said no. */
export class DeniedError extends APIError {}

/** A gate holds the call. Make it again once the approval is granted. */
export class ApprovalRequiredError extends APIError {
  readonly approvalId = this.problem.approval_id ?? '';
  /** Where a person decides it. */
  readonly approvalUrl = this.problem.approval_url ?? '';
}

/** A quota or a budget has no room for the call. */
export class QuotaExceededError extends APIError {
  readonly quota: QuotaExcess | undefined = this.problem.quota;
  /** Set if waiting can help. */
  readonly retryAfterSeconds: number | undefined = this.problem.retry_after_seconds;
}

/** A kill has destroyed or quarantined the session, or its latch refuses a new one. */
export class KilledError extends APIError {}

export function errorFor(problem: Problem): APIError {
  switch (problem.code) {
    case 'forbidden':
    case 'approval_denied':
    case 'tenant_suspended':
    case 'not_assured':
      return new DeniedError(problem);
    case 'approval_required':
      return new ApprovalRequiredError(problem);
    case 'quota_exceeded':
      return new QuotaExceededError(problem);
    case 'killed':
    case 'session_quarantined':
      return new KilledError(problem);
    default:
      return problem.end_reason === 'killed' ? new KilledError(problem) : new APIError(problem);
  }
}

/** The error for a failure that the API reports as a state, such as a build's. */
export function failure(status: number, code: string, detail: string, more: Partial<Problem> = {}): APIError {
  return errorFor({ type: 'about:blank', title: code, status, code, detail, retryable: false, ...more });
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof APIError && codes.includes(error.code);
}

/** Whether waiting and trying again may help. */
export function isTransient(error: unknown): boolean {
  return error instanceof ConnectionFailedError || (error instanceof APIError && error.retryable);
}

export function describe(error: unknown): string {
  if (error instanceof AggregateError) return error.errors.map(describe).join('; ');
  return error instanceof Error ? error.message : String(error);
}
