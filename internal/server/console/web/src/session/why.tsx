import { isOpen, type Session, type Why } from "../api/shapes";
import { count, duration } from "../ui/format";
import type { IconName } from "../ui/icons";
import { Badge, StatusBadge, type Tone } from "../ui/status";
import { Relative, Text } from "../ui/text";

interface Wait {
  words: string;
  tone: Tone;
  icon: IconName;
}

const busy = (words: string): Wait => ({ words, tone: "busy", icon: "running" });
const asleep = (words: string): Wait => ({ words, tone: "asleep", icon: "moon" });
const stalled = (words: string): Wait => ({ words, tone: "bad", icon: "alert" });

/** A few words for each "waiting_for". The API's own sentence has the detail. */
const waits: Record<string, Wait> = {
  model: busy("Asking the model"),
  cell: busy("Running a cell"),
  step: busy("Working"),
  install: busy("Installing packages"),
  timer: asleep("Asleep until its timer fires"),
  wake: asleep("Asleep until a message comes"),
  condition: asleep("Asleep until a condition is true"),
  job: asleep("Asleep while a job runs"),
  children: asleep("Waits for its children"),
  person: { words: "Waits for a person", tone: "person", icon: "person" },
  provider: stalled("The provider failed, and will be asked again"),
  retry: stalled("A step failed, and will be tried again"),
  workflow_task: stalled("Its workflow is stuck"),
  worker: stalled("Waits for a worker"),
  engine: stalled("Waits for an engine"),
  program: stalled("Waits for its program to connect"),
  webhook: stalled("A webhook is failing"),
  budget: stalled("Its budget is spent"),
  resume: { words: "Its turn stopped short", tone: "plain", icon: "stop" },
  nothing: { words: "Waits for nothing", tone: "good", icon: "done" },
};

export const waitOf = (why: Why): Wait => waits[why.waiting_for] ?? asleep(`Waits for: ${why.waiting_for}`);

/** One line on what a session waits for. */
export function WhyLine({ why }: { why: Why }) {
  const detail = why.failure ? `last failure: ${why.failure.error}` : why.reason;
  const until = why.failure?.retry_at ?? why.wake_at;
  return (
    <>
      <strong>{waitOf(why).words}</strong>
      {why.every && ` · checked every ${duration(why.every)}`}
      <Detail text={detail} until={until} lead />
    </>
  );
}

/** What a session's row alone says of that. It costs no request. */
export function RowReason({ session }: { session: Session }) {
  if (session.holds > 0) return <>{count(session.holds, "hold")} to decide</>;
  if (session.status === "running") return session.step > 0 ? <>Step {session.step}</> : null;
  if (session.status === "completed" && session.step > 0)
    return <>Its turn ended after {count(session.step, "step")}</>;
  if (session.status === "exhausted" && !session.reason) return <>It has spent its max_steps</>;
  return <Detail text={session.reason} until={session.wake_at} />;
}

function Detail({ text, until, lead }: { text?: string; until?: string; lead?: boolean }) {
  return (
    <>
      {text && lead && " · "}
      {text && <Text>{text}</Text>}
      {until && (text || lead) && " · "}
      {until && (
        <>
          wakes <Relative at={until} />
        </>
      )}
    </>
  );
}

export function SessionBadge({ session, why }: { session: Session; why?: Why }) {
  if (why && isOpen(session.status) && isOpen(why.status) && waitOf(why).tone === "bad") {
    return (
      <Badge tone="bad" icon="alert">
        Stalled
      </Badge>
    );
  }
  if (session.holds === 0 || session.status === "running") return <StatusBadge status={session.status} />;
  return (
    <Badge tone="person" icon="person">
      Needs you
    </Badge>
  );
}
