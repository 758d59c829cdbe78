// Follows a session's events. A browser opens at most six connections to a host, among all of its tabs, and a stream
// keeps one. So only a few tabs stream at once, and the others poll.

import { getPage, reachable, route } from "./client";
import { parseKeeping } from "./json";
import { pause } from "./resource";
import type { TranscriptEvent } from "./shapes";

const mostStreams = 3;
const pollEvery = 1000;

/** The values of an event that stay as text. */
export const rawInEvents = ["output"];

export type Update =
  | { type: "event"; event: TranscriptEvent }
  | { type: "status" }
  | { type: "delta"; kind: "reasoning" | "content" | "arguments"; call?: number; text: string }
  | { type: "discard" }
  | { type: "progress"; text: string }
  | { type: "draft"; id: string; text: string }
  | { type: "draft_withdrawn" | "draft_sent"; id: string }
  // The stream has ended. The next one starts whatever was being written from its beginning.
  | { type: "closed" };

const eventTypes: TranscriptEvent["type"][] = [
  "user_message",
  "model_response",
  "request_usage",
  "tool_result",
  "speech",
  "host_call",
  "briefing",
  "packages",
  "notice",
  "jobs",
  "compaction",
];
const otherTypes = ["status", "delta", "discard", "progress", "draft", "draft_withdrawn", "draft_sent"];

interface Following {
  session: string;
  /** The types of event, separated by commas, or undefined for all. */
  types?: string;
  after: number;
  see(update: Update): void;
  signal: AbortSignal;
}

/** Passes on each event after the given one exactly once, through any loss of the connection, until the signal aborts. */
export async function follow({ session, types, after, see, signal }: Following) {
  const seeEvent = (event: TranscriptEvent) => {
    after = event.seq;
    see({ type: "event", event });
  };

  const stream = () =>
    new Promise<void>((resolve) => {
      if (signal.aborted) return resolve();
      const query = { after, types: types && `${types},status`, deltas: !types, drafts: true };
      const source = new EventSource(route(["sessions", session, "events"], query));
      const close = () => {
        source.close();
        signal.removeEventListener("abort", close);
        see({ type: "closed" });
        resolve();
      };
      for (const type of eventTypes)
        source.addEventListener(type, ({ data }) => seeEvent(parseKeeping(data, rawInEvents)));
      for (const type of otherTypes) source.addEventListener(type, ({ data }) => see({ ...JSON.parse(data), type }));
      source.addEventListener("error", close);
      signal.addEventListener("abort", close);
    });

  const poll = async () => {
    const url = route(["sessions", session, "transcript"], { after, types });
    const page = await getPage<TranscriptEvent>(url, signal, rawInEvents).catch(() => undefined);
    if (!signal.aborted) page?.items.forEach(seeEvent);
  };

  while (!signal.aborted) {
    if (reachable.value) await withSlot(stream);
    await pause(pollEvery, signal);
    await poll();
  }
}

/** Does the work if one of the places for a stream is free. */
async function withSlot(work: () => Promise<void>) {
  for (let slot = 0; slot < mostStreams && "locks" in navigator; slot++) {
    const done = await navigator.locks.request(`dormouse.stream.${slot}`, { ifAvailable: true }, async (lock) => {
      if (lock) await work();
      return lock !== null;
    });
    if (done) return;
  }
}
