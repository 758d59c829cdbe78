// A session's transcript, live: whole as a notebook, or as the conversation alone.

import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Hold, Session, TranscriptEvent, Why } from "../api/shapes";
import { SessionLink } from "../app/screen";
import { HoldCard } from "../holds/card";
import { Button } from "../ui/controls";
import { count } from "../ui/format";
import { Icon } from "../ui/icons";
import { Contained, Empty, Loaded, Problem } from "../ui/states";
import { Prose, Text } from "../ui/text";
import { Composer, type Sent } from "./composer";
import type { ForkPoint } from "./dialogs";
import { countParts, type Entry, entriesOf, holdsOf } from "./entries";
import { DraftView, Incoming, isWritten, MessageView, SpeechView } from "./messages";
import { NoteView } from "./notes";
import { useScroll } from "./scroll";
import { StepBeingWritten, StepView } from "./step";
import { conversationTypes, type Transcript, useTranscript } from "./transcript";
import { WhyLine, waitOf } from "./why";

interface NotebookProps {
  session: Session;
  why?: Why;
  /** The holds that wait. */
  holds: Hold[];
  conversation: boolean;
  onFork(at: ForkPoint): void;
  onNews(): void;
}

export function Notebook({ session, why, holds, conversation, onFork, onNews }: NotebookProps) {
  const name = session.session;
  const scroll = useScroll();
  const transcript = useTranscript(name, conversation ? conversationTypes : undefined, { ...scroll, onNews });
  const { data: excerpt, writing } = transcript;
  const events = excerpt?.events;
  const live = excerpt?.later === false;
  const [sent, setSent] = useState<Sent[]>([]);
  const unread = sent.filter((message) => !events?.some((event) => isRecordOf(event, message)));
  useEffect(() => {
    if (unread.length < sent.length) setSent(unread);
  });

  // This is drawn again only when it changes, and not for each piece of a response that is streaming in.
  const entries = useMemo(() => {
    const shown = entriesOf(events ?? []).filter(
      (entry) => !conversation || entry.type !== "user_message" || isWritten(entry),
    );
    const waiting = new Map(holds.map((hold) => [hold.id, hold]));
    const decided = new Set(events?.flatMap((event) => (event.type === "speech" && event.hold_id) || []));
    const rows: [id: string, ComponentChildren][] = [];
    const addHold = (hold: Hold) => {
      const child = hold.session !== name && <SessionLink name={hold.session} />;
      rows.push([`hold ${hold.id}`, <HoldCard key={hold.id} hold={hold} session={child} onDecided={onNews} />]);
      waiting.delete(hold.id);
    };
    for (const entry of shown) {
      // Held speech gives way to its hold, and then to the record of its verdict.
      if (!waiting.has(entry.id) && !decided.has(entry.id)) {
        rows.push([entry.id, <EntryView key={entry.id} session={name} entry={entry} onFork={onFork} />]);
      }
      for (const hold of holdsOf(entry).flatMap((id) => waiting.get(id) ?? [])) addHold(hold);
    }
    if (live) for (const hold of waiting.values()) addHold(hold);
    return rows.map(([id, row]) => (
      <li key={id} data-entry tabIndex={-1}>
        <Contained>{row}</Contained>
      </li>
    ));
  }, [events, holds, live, conversation, name, onFork, onNews]);

  const toEnd = () => (live ? scroll.setAtEnd(true) : transcript.jump("end"));
  return (
    <div class="notebook">
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it. */}
      <div class="scroller" ref={scroll.scroller} tabIndex={0} onScroll={(event) => scroll.onScroll(event, live)}>
        <div class="column">
          <Loaded resource={transcript}>
            {({ earlier, later }) => (
              <>
                {earlier && <More transcript={transcript} to="earlier" />}
                {!earlier && !!session.pruned_through && <p class="more muted">Earlier events were pruned.</p>}
                {entries.length + unread.length === 0 && session.status !== "running" && (
                  <Empty icon="speech" title="Nothing has been said yet" />
                )}
                <ol class="entries" aria-label={conversation ? "Conversation" : "Notebook"}>
                  {entries}
                </ol>
                {later && <More transcript={transcript} to="later" />}
              </>
            )}
          </Loaded>
          {live && (
            <>
              <StepBeingWritten writing={writing} />
              {Object.entries(writing.drafts).map(([id, text]) => (
                <DraftView key={id} text={text} />
              ))}
              {unread.map((message) => (
                <Incoming key={message.key} meta="Sent. The agent has yet to read it.">
                  <Prose>{message.text || count(message.files, "file")}</Prose>
                </Incoming>
              ))}
              <Now why={why} progress={writing.progress} />
            </>
          )}
        </div>
      </div>
      <div class="column dock">
        {excerpt && (scroll.away || !live) && (
          <div class="jumps">
            {excerpt.earlier && <Button icon="up" label="Jump to the start" onClick={() => transcript.jump("start")} />}
            <Button icon="down" shortcut="l" onClick={toEnd}>
              Jump to the latest
            </Button>
          </div>
        )}
        <Composer
          session={session}
          onSent={(message) => {
            if (message.text || message.files > 0) setSent((old) => [...old, message]);
            toEnd();
            onNews();
          }}
        />
      </div>
    </div>
  );
}

const isRecordOf = (event: TranscriptEvent, sent: Sent) =>
  event.type === "user_message" && event.seq > sent.after && isWritten(event) && event.text.includes(sent.text.trim());

function EntryView({ session, entry, onFork }: { session: string; entry: Entry; onFork(at: ForkPoint): void }) {
  // An event never changes, and a step only gains parts. So most of a long excerpt is not drawn again at each event.
  const parts = entry.type === "step" ? countParts(entry) : 1;
  // biome-ignore lint/correctness/useExhaustiveDependencies: the id and the parts stand for the entry.
  return useMemo(() => draw(session, entry, onFork), [session, entry.id, parts, onFork]);
}

function draw(session: string, entry: Entry, onFork: (at: ForkPoint) => void) {
  if (entry.type === "step") return <StepView session={session} step={entry} onFork={onFork} />;
  if (entry.type === "speech") return <SpeechView session={session} speech={entry} />;
  if (entry.type === "user_message" && isWritten(entry)) return <MessageView session={session} message={entry} />;
  return <NoteView entry={entry} />;
}

/** An end of the excerpt. More is loaded when it is scrolled near, or pressed. */
function More({ transcript, to }: { transcript: Transcript; to: "earlier" | "later" }) {
  const edge = useRef<HTMLDivElement>(null);
  const { page, paging } = transcript;
  const failed = paging.error !== undefined;
  // biome-ignore lint/correctness/useExhaustiveDependencies: after each page, it looks again at whether it is in sight.
  useEffect(() => {
    const element = edge.current;
    if (!element || paging.busy || failed) return;
    // A busy browser reports several changes at once, and only the last still holds.
    const observer = new IntersectionObserver((changes) => changes.at(-1)?.isIntersecting && page(to), {
      root: element.closest(".scroller"),
      rootMargin: "600px",
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [paging.busy, failed, to]);
  return (
    <div class="more" ref={edge}>
      <Problem error={paging.error} />
      <Button kind="quiet" icon={to === "earlier" ? "up" : "down"} busy={paging.busy} onClick={() => page(to)}>
        Load {to} steps
      </Button>
    </div>
  );
}

/** The notebook's last line: what the session is doing now. */
function Now({ why, progress }: { why?: Why; progress: string }) {
  const wait = why && why.waiting_for !== "nothing" && waitOf(why);
  return (
    <p class={`now ${wait ? wait.tone : ""}`} role="status">
      {wait && (
        <>
          <Icon name={wait.icon} />
          <span>
            <WhyLine why={why} /> {progress && <Text>{progress}</Text>}
          </span>
        </>
      )}
    </p>
  );
}
