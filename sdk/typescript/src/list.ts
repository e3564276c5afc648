import { BulkheadError } from './errors.js';

export interface Page<T> {
  items: T[];
  /** Empty on the last page. */
  next_cursor: string;
}

// Ends a list that never would, such as a hostile sandbox's directory.
const mostCollected = 1_000_000;

/** A list whose pages are fetched as they are needed. Nothing is asked for until it is read. */
export class List<T> implements AsyncIterable<T> {
  /** @param page Fetches one page: the first, or the one at a cursor. */
  constructor(readonly page: (cursor?: string) => Promise<Page<T>>) {}

  async *[Symbol.asyncIterator](): AsyncGenerator<T, void> {
    let cursor: string | undefined;
    do {
      const page = await this.page(cursor);
      yield* page.items;
      cursor = page.next_cursor;
    } while (cursor);
  }

  /** Gathers the whole list, of up to a million items. */
  async all(): Promise<T[]> {
    const items: T[] = [];
    for await (const item of this) {
      if (items.push(item) > mostCollected) throw new BulkheadError(`the list has more than ${String(mostCollected)} items`);
    }
    return items;
  }
}
