// A hold: all that would be sent, and the ways to decide on it. The inbox, the notebook and a hold's own page share it.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { indent } from "../api/json";
import type { Hold, Verdict } from "../api/shapes";
import { Fact } from "../ui/controls";
import { FileChips } from "../ui/files";
import { count } from "../ui/format";
import { Icon, type IconName } from "../ui/icons";
import { Json } from "../ui/json";
import { Badge, ContextTags, type Tone } from "../ui/status";
import { Clock, Prose, Relative, Text } from "../ui/text";
import { countUnseen } from "../ui/unseen";
import { Decide } from "./decide";

/** A call's name as the cell wrote it. */
export const callName = ({ name, builtin }: NonNullable<Hold["call"]>) => (builtin ? name : `tools.${name}`);

interface HoldCardProps {
  hold: Hold;
  /** What the card says of the hold's session, where that is not plain from the page. */
  session?: ComponentChildren;
  onDecided?(): void;
}

/** Its key must be the hold's id, so that a verdict that was typed for one hold cannot be given to another. */
export function HoldCard({ hold: read, session, onDecided }: HoldCardProps) {
  const [answer, setAnswer] = useState<{ hold: Hold; late: boolean }>();
  const hold = read.verdict ? read : (answer?.hold ?? read);
  const { verdict, call } = hold;
  const standing = verdict ? standingOf(verdict) : waiting;
  const edit = verdict?.approved ? verdict.text : undefined;
  const original = call ? call.arguments : (hold.text ?? "");

  return (
    <article class={`hold ${verdict ? "decided" : "open"}`} aria-label={call ? "Held call" : "Held message"}>
      <header>
        <Icon name={call ? "call" : "speech"} />
        <h2>{call ? "Call a tool" : "Send a message"}</h2>
        <Badge tone={standing.tone} icon={standing.icon}>
          {standing.label}
        </Badge>
      </header>

      <div class="hold-body">
        <Payload hold={hold} text={edit || original} />
        {edit && (
          <details>
            <summary>As the agent wrote it</summary>
            <Payload hold={{ ...hold, files: [] }} text={original} />
          </details>
        )}
        {!verdict && (
          <UnseenWarning
            text={[call ? indent(original) : original, ...(hold.files ?? []).map((file) => file.path)].join("")}
          />
        )}
        <dl class="facts">
          {Object.keys(hold.context ?? {}).length > 0 && (
            <Fact name="For">
              <ContextTags context={hold.context} exact />
            </Fact>
          )}
          {session && <Fact name="Session">{session}</Fact>}
          <Fact name="Held">
            <Relative at={hold.created_at} />
            {hold.reason && (
              <>
                {" · "}
                <Text>{hold.reason}</Text>
              </>
            )}
          </Fact>
          {hold.expires_at && !verdict && (
            <Fact name="Expires">
              <Relative at={hold.expires_at} />, and is then rejected
            </Fact>
          )}
        </dl>
      </div>

      {verdict ? (
        <Decided hold={hold} verdict={verdict} answered={answer !== undefined} late={answer?.late} />
      ) : (
        <Decide
          hold={hold}
          onDecided={(decided, late) => {
            setAnswer({ hold: decided, late });
            onDecided?.();
          }}
        />
      )}
    </article>
  );
}

function Payload({ hold, text }: { hold: Hold; text: string }) {
  return (
    <div class="payload">
      {hold.call && (
        <div class="payload-name">
          <Text exact>{callName(hold.call)}</Text>
        </div>
      )}
      {hold.call ? <Json text={text} exact /> : <Prose exact>{text}</Prose>}
      <FileChips files={hold.files} owner={["held", hold.id]} exact />
    </div>
  );
}

function UnseenWarning({ text }: { text: string }) {
  const unseen = countUnseen(text);
  if (unseen === 0) return null;
  return (
    <p class="callout bad">
      <Icon name="alert" />
      <span>
        This has {count(unseen, "invisible or direction-changing character")}, marked above. Whoever gets it will not
        see the marks, and may read something else.
      </span>
    </p>
  );
}

interface Standing {
  label: string;
  tone: Tone;
  icon: IconName;
}

const waiting: Standing = { label: "Waits for you", tone: "person", icon: "person" };

function standingOf(verdict: Verdict): Standing {
  if (verdict.expired) return { label: "Expired", tone: "plain", icon: "clock" };
  if (verdict.cancelled) return { label: "Cancelled", tone: "plain", icon: "stop" };
  if (!verdict.approved) return { label: "Rejected", tone: "bad", icon: "stop" };
  return { label: verdict.text ? "Edited and approved" : "Approved", tone: "good", icon: "done" };
}

const outcomes: Record<string, string> = {
  confirmed: "The message was sent.",
  completed: "The call was made.",
  error: "The call failed.",
  unknown: "Nobody saw the call end, so it may or may not have taken effect.",
};

function consequenceOf({ outcome }: Hold, verdict: Verdict): string {
  if (verdict.expired) return "Nobody decided in time, so nothing was sent.";
  if (!verdict.approved) return "Nothing was sent.";
  return outcomes[outcome?.status ?? ""] ?? "";
}

interface DecidedProps {
  hold: Hold;
  verdict: Verdict;
  /** Whether this page gave a verdict, and whether another had come first. */
  answered: boolean;
  late?: boolean;
}

function Decided({ hold, verdict, answered, late }: DecidedProps) {
  const footer = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    if (answered) footer.current?.focus(); // The button that had the focus is gone.
  }, [answered]);
  const detail = hold.outcome?.status === "error" ? hold.outcome.error : verdict.reason;
  return (
    <footer ref={footer} class="hold-verdict" tabIndex={-1}>
      {late && <p class="callout">It was already decided, so your verdict changed nothing.</p>}
      <p role="status">
        <strong>
          {standingOf(verdict).label}
          {verdict.by && !verdict.expired && (
            <>
              {" by "}
              <Text>{verdict.by}</Text>
            </>
          )}
        </strong>{" "}
        <span class="muted">
          at <Clock at={verdict.at} />. {consequenceOf(hold, verdict)}
        </span>
      </p>
      {detail && !verdict.expired && <Prose>{detail}</Prose>}
    </footer>
  );
}
