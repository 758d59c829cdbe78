// Keeps an excerpt of a session's transcript: it opens at the end, follows what happens, and pages either way.

import { useEffect, useRef, useState } from "preact/hooks";
import { getPage, route } from "../api/client";
import { follow, rawInEvents, type Update } from "../api/follow";
import { type Action, type Resource, useAction, useResource } from "../api/resource";
import type { TranscriptEvent } from "../api/shapes";
import { visible } from "../ui/browser";
import { useShared } from "../ui/shared";
import { type Excerpt, withEarlier, withLater, withLive } from "./excerpt";

const pageSize = 150;
/** The first page is a few screens, so that a session of any length opens as fast as a short one. */
const firstPageSize = 50;
/** Updates are drawn together, at most this often, so that a flood of them cannot stall the page. */
const drawEvery = 50;

export const conversationTypes = "user_message,speech,unconfirmed_speech";

/** What is being written, and is not in the transcript yet. */
export interface Writing {
  reasoning: string;
  content: string;
  /** The arguments of each tool call. */
  calls: string[];
  progress: string;
  /** Drafts of speech, by id. */
  drafts: Record<string, string>;
}

const noResponse = { reasoning: "", content: "", calls: [], progress: "" };
const nothing: Writing = { ...noResponse, drafts: {} };

function write(writing: Writing, update: Update): Writing {
  switch (update.type) {
    case "delta": {
      if (update.kind !== "arguments") return { ...writing, [update.kind]: writing[update.kind] + update.text };
      const calls = [...writing.calls];
      const at = update.call ?? 0;
      calls[at] = (calls[at] ?? "") + update.text;
      return { ...writing, calls };
    }
    case "progress":
      return { ...writing, progress: update.text };
    case "draft":
      return {
        ...writing,
        drafts: { ...writing.drafts, [update.id]: (writing.drafts[update.id] ?? "") + update.text },
      };
    case "draft_sent":
    case "draft_withdrawn": {
      const { [update.id]: _, ...drafts } = writing.drafts;
      return { ...writing, drafts };
    }
    case "event":
      return { ...writing, ...(update.event.type === "model_response" ? noResponse : { progress: "" }) };
    case "discard":
      return { ...writing, ...noResponse };
    case "closed":
      return nothing;
    case "status":
      return writing;
  }
}

export interface Transcript extends Resource<Excerpt<TranscriptEvent>> {
  writing: Writing;
  paging: Action;
  page(to: "earlier" | "later"): void;
  jump(to: "start" | "end"): void;
}

interface Options {
  /** Whether the reader is at the end, and so follows it. */
  atEnd(): boolean;
  /** Is called just before what is drawn changes. It is given the end that the reader has jumped to, if any. */
  beforeChange(jump?: "start" | "end"): void;
  /** Is called when the session's state, spend or holds may have changed. */
  onNews(): void;
}

/** The session and the types must stay the same for as long as the component lives. */
export function useTranscript(session: string, types: string | undefined, options: Options): Transcript {
  const read = (query: Record<string, number | boolean>, signal = new AbortController().signal) =>
    getPage<TranscriptEvent>(
      route(["sessions", session, "transcript"], { limit: pageSize, types, ...query }),
      signal,
      rawInEvents,
    );
  const readStart = async () => {
    const { items, next } = await read({ after: 0 });
    return { events: items, earlier: false, later: next !== undefined };
  };
  const readEnd = async (signal?: AbortSignal) => {
    const { items, next } = await read({ tail: true, limit: firstPageSize }, signal);
    return { events: items, earlier: next !== undefined, later: false };
  };

  const opened = useResource("end", readEnd);
  const [changed, setChanged] = useState<Excerpt<TranscriptEvent>>();
  const [writing, setWriting] = useState(nothing);
  const [jumps, setJumps] = useState(0);
  const excerpt = changed ?? opened.data;
  const latest = useRef({ excerpt, options });
  latest.current = { excerpt, options };

  const change = (to: Excerpt<TranscriptEvent>, jump?: "start" | "end") => {
    latest.current.options.beforeChange(jump);
    latest.current.excerpt = to;
    setChanged(to);
    if (jump) setJumps((n) => n + 1);
  };

  const live = useShared(visible) && excerpt?.later === false;
  // biome-ignore lint/correctness/useExhaustiveDependencies: after a jump, the stream starts again from the new end.
  useEffect(() => {
    if (!live) return;
    const abort = new AbortController();
    let queue: Update[] = [];
    const draw = () => {
      const updates = queue;
      const { excerpt, options } = latest.current;
      queue = [];
      if (abort.signal.aborted || !excerpt) return;
      const events = updates.flatMap((update) => (update.type === "event" ? [update.event] : []));
      if (events.length > 0) change(withLive(excerpt, events, options.atEnd()));
      if (events.length > 0 || updates.some((update) => update.type === "status")) options.onNews();
      setWriting((old) => updates.reduce(write, old));
    };
    const see = (update: Update) => queue.push(update) === 1 && setTimeout(draw, drawEvery);
    follow({ session, types, after: latest.current.excerpt?.events.at(-1)?.seq ?? 0, see, signal: abort.signal });
    return () => {
      abort.abort();
      setWriting(nothing);
    };
  }, [live, jumps, session, types]);

  const paging = useAction();
  const page: Transcript["page"] = (to) =>
    paging.run(async () => {
      const edge = () => latest.current.excerpt?.events.at(to === "earlier" ? 0 : -1)?.seq ?? 0;
      const from = edge();
      const { items, next } = await read(to === "earlier" ? { before: from } : { after: from });
      const { excerpt } = latest.current;
      if (!excerpt || edge() !== from) return; // A jump or live events have moved the edge, so the page would leave a gap.
      change((to === "earlier" ? withEarlier : withLater)(excerpt, items, next !== undefined));
    });

  const jumping = useAction();
  const jump: Transcript["jump"] = (to) =>
    jumping.run(async () => change(await (to === "end" ? readEnd() : readStart()), to));

  return { ...opened, data: excerpt, error: jumping.error ?? opened.error, writing, paging, page, jump };
}
