// The part of a transcript that the page holds. It has no gaps, and is bounded however long the session is.

export const mostEvents = 1000;

export interface Excerpt<E> {
  events: E[];
  /** Whether the transcript has events before these, and after them. With none after, the excerpt is live. */
  earlier: boolean;
  later: boolean;
}

type Numbered = { seq: number };

/** Adds a page that ends where the excerpt begins. */
export function withEarlier<E extends Numbered>(excerpt: Excerpt<E>, page: E[], earlier: boolean): Excerpt<E> {
  const events = [...page, ...excerpt.events];
  return { events: events.slice(0, mostEvents), earlier, later: excerpt.later || events.length > mostEvents };
}

/** Adds a page that begins where the excerpt ends. */
export function withLater<E extends Numbered>(excerpt: Excerpt<E>, page: E[], later: boolean): Excerpt<E> {
  const events = [...excerpt.events, ...page];
  return { events: events.slice(-mostEvents), earlier: excerpt.earlier || events.length > mostEvents, later };
}

/** Adds events as they happen. A full excerpt drops its oldest only for a reader who is at its end. */
export function withLive<E extends Numbered>(excerpt: Excerpt<E>, live: E[], atEnd: boolean): Excerpt<E> {
  const last = excerpt.events.at(-1)?.seq ?? 0;
  const fresh = live.filter((event) => event.seq > last);
  if (excerpt.later || fresh.length === 0) return excerpt;
  if (atEnd || excerpt.events.length + fresh.length <= mostEvents) return withLater(excerpt, fresh, false);
  return { ...excerpt, later: true };
}
