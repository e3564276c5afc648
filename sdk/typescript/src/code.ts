import type { CallOptions } from './call.js';
import type { Api } from './generated/api.js';
import type * as schema from './generated/schema.js';
import { Stream, mostKept, type Listeners } from './stream.js';

export interface CodeListeners extends Listeners {
  onResult?: (result: schema.RichResult) => unknown;
}

export interface CellResult extends schema.CodeResult {
  /** The value of the cell's last expression, if it has one. */
  text?: string;
}

export function withText(result: schema.CodeResult): CellResult {
  return { ...result, text: result.results.find(({ main }) => main)?.text };
}

/** A cell's output as it is written, with its results and its exception. */
export class CodeStream extends Stream {
  override async wait(listeners: CodeListeners = {}): Promise<CellResult> {
    const cell: Omit<schema.CodeResult, keyof schema.ExecResult> = { execution_count: 0, results: [] };
    let size = 0;
    const finished = await this.gather(listeners, async ({ execution_count, exception, result }) => {
      if (execution_count) cell.execution_count = execution_count;
      if (exception) cell.exception = exception;
      if (!result) return;
      if ((size += JSON.stringify(result).length) <= mostKept) cell.results.push(result);
      await listeners.onResult?.(result);
    });
    return withText({ ...finished, ...cell, truncated: finished.truncated || size > mostKept });
  }
}

/** An interpreter whose state lasts from cell to cell. Run a cell in it by giving its `id` as context_id. */
export class Context {
  readonly #api: Api;

  constructor(api: Api, readonly sessionId: string, readonly id: string) {
    this.#api = api;
  }

  /** Stops the cell that is running, if there is one, and keeps the variables. */
  interrupt(options?: CallOptions): Promise<void> {
    return this.#api.interruptContext(this.sessionId, this.id, options);
  }

  /** Ends its cells and processes, and forgets its variables. */
  restart(options?: CallOptions): Promise<void> {
    return this.#api.restartContext(this.sessionId, this.id, options);
  }

  delete(options?: CallOptions): Promise<void> {
    return this.#api.deleteContext(this.sessionId, this.id, options);
  }
}
