// Text from a model, a cell, a file or a caller. All of it reaches the page through these, as text nodes.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { now } from "./browser";
import { count, relative } from "./format";
import { useShared } from "./shared";
import { nameOf, splitUnseen } from "./unseen";

/** Past this many in one text, marks are plain characters, so that a text cannot fill the page with elements. */
const mostMarks = 500;

/** Returns text with a visible mark in place of each unseen character. */
export function reveal(text: string, exact = false): ComponentChildren {
  const pieces = splitUnseen(text, exact);
  const marked = pieces.slice(0, mostMarks).map((piece) =>
    typeof piece === "string" ? (
      piece
    ) : (
      <span class="unseen" dir="ltr" title="An invisible or direction-changing character">
        {nameOf(piece)}
      </span>
    ),
  );
  const rest = pieces.slice(mostMarks).map((piece) => (typeof piece === "string" ? piece : `‹${nameOf(piece)}›`));
  return [marked, rest.join("")];
}

/** Text within a line. Its direction cannot leak into what stands beside it. */
export function Text({ children, exact }: { children: string; exact?: boolean }) {
  return <bdi>{reveal(children, exact)}</bdi>;
}

/** Whole paragraphs, with their line breaks. */
export function Prose({ children, exact }: { children: string; exact?: boolean }) {
  return (
    <div class="prose" dir="auto">
      {reveal(children, exact)}
    </div>
  );
}

/** One of dormouse's own sentences, whose commands stand between backticks. */
export function Sentence({ children }: { children: string }) {
  return <>{children.split("`").map((part, i) => (i % 2 === 1 ? <code>{reveal(part)}</code> : reveal(part)))}</>;
}

const charactersPerLine = 200;

interface FoldedProps {
  text: string;
  lines: number;
  /** Keeps the last lines, which is where a traceback has its point. */
  tail?: boolean;
  children(shown: string): ComponentChildren;
}

/** Shows the start of a long text, and the rest when asked. What a person approves is never folded. */
export function Folded({ text, lines, tail, children }: FoldedProps) {
  const [open, setOpen] = useState(false);
  const all = text.split("\n");
  const most = lines * charactersPerLine;
  if (all.length <= lines + 3 && text.length <= most) return <>{children(text)}</>;
  const part = tail ? all.slice(-lines).join("\n").slice(-most) : all.slice(0, lines).join("\n").slice(0, most);
  const whole = all.length > lines ? count(all.length, "line") : count(text.length, "character");
  return (
    <>
      {children(open ? text : tail ? `…\n${part}` : `${part} …`)}
      <button type="button" class="unfold" aria-expanded={open} onClick={() => setOpen(!open)}>
        {open ? "Show less" : `Show all ${whole}`}
      </button>
    </>
  );
}

/** What a program printed. */
export function Output({ children, tail }: { children: string; tail?: boolean }) {
  return (
    <Folded text={children} lines={16} tail={tail}>
      {(shown) => <pre class="output">{reveal(shown)}</pre>}
    </Folded>
  );
}

const fullTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const dayAndTime = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

/** A time as "5m ago" or "in 2h", which stays true. */
export function Relative({ at }: { at: string }) {
  useShared(now);
  const time = new Date(at);
  return (
    <time dateTime={at} title={fullTime.format(time)}>
      {relative(time.getTime() - Date.now())}
    </time>
  );
}

/** A time by the clock, with its day unless that is today. */
export function Clock({ at }: { at: string }) {
  const time = new Date(at);
  const today = time.toDateString() === new Date().toDateString();
  return (
    <time dateTime={at} title={fullTime.format(time)}>
      {(today ? timeOfDay : dayAndTime).format(time)}
    </time>
  );
}
