// The events that are neither a step nor the conversation. Each is one line, which opens.

import type { ComponentChildren } from "preact";
import type { Job, UserMessage } from "../api/shapes";
import { count } from "../ui/format";
import type { IconName } from "../ui/icons";
import { Output, Prose, Text } from "../ui/text";
import type { Entry } from "./entries";
import { CallView, Connections, Disclosure } from "./step";

const sources: Partial<Record<UserMessage["source"], [IconName, string]>> = {
  timer: ["clock", "Its timer fired"],
  condition: ["clock", "Its condition was checked"],
  reminder: ["note", "It was reminded"],
  errand: ["inbox", "It was told an outcome"],
  job: ["terminal", "It was told of its jobs"],
};

interface NoteProps {
  icon: IconName;
  title: string;
  /** The start of this follows the title. */
  text?: string;
  /** What is shown when the line is open. By default that is the text. */
  children?: ComponentChildren;
}

function Note({ icon, title, text = "", children }: NoteProps) {
  const summary = (
    <span class="one-line">
      <strong>{title}</strong> <Text>{text.slice(0, 160)}</Text>
    </span>
  );
  return (
    <Disclosure icon={icon} summary={summary}>
      {children ?? <Prose>{text}</Prose>}
    </Disclosure>
  );
}

export function NoteView({ entry }: { entry: Exclude<Entry, { type: "step" | "speech" }> }) {
  switch (entry.type) {
    case "host_call":
      return <CallView call={entry} />;
    case "user_message": {
      const [icon, title] = sources[entry.source] ?? ["note", "It was told"];
      return <Note icon={icon} title={title} text={entry.text} />;
    }
    case "request_usage":
      return (
        <Note
          icon="alert"
          title={entry.interrupted ? "A request was interrupted" : "A request failed"}
          text={entry.error}
        />
      );
    case "briefing":
      return (
        <Note icon="note" title="Its instructions and tools">
          <Output>{entry.text}</Output>
        </Note>
      );
    case "compaction":
      return <Note icon="compact" title="Earlier steps were summarised" text={entry.summary} />;
    case "packages":
      return (
        <Note icon="box" title="Packages" text={entry.requested?.join(", ")}>
          <Output>{entry.versions?.join("\n") ?? ""}</Output>
        </Note>
      );
    case "notice":
      return (
        <Note
          icon="note"
          title="Notice"
          text={entry.notes?.join(" ") || count(entry.connections?.length ?? 0, "connection")}
        >
          <Prose>{entry.notes?.join("\n") ?? ""}</Prose>
          <Connections connections={entry.connections} />
        </Note>
      );
    case "jobs": {
      const [running, ended] = [entry.running ?? [], entry.ended ?? []];
      return (
        <Note icon="terminal" title="Jobs" text={`${running.length} running, ${ended.length} ended`}>
          {running.map((job) => (
            <JobView key={job.pid} job={job} state="running" />
          ))}
          {ended.map((job) => (
            <JobView key={job.pid} job={job} state={endOf(job)} />
          ))}
          {entry.printed && <Output tail>{entry.printed}</Output>}
        </Note>
      );
    }
  }
}

function endOf({ overdue, lost, exit_status: status }: Job): string {
  if (overdue) return "killed at the limit on its time";
  if (lost) return "lost with its kernel";
  if (status === undefined) return "ended";
  return status < 0 ? `killed by signal ${-status}` : `exit status ${status}`;
}

function JobView({ job, state }: { job: Job; state: string }) {
  return (
    <div>
      <code>
        <Text>{job.command}</Text>
      </code>{" "}
      <span class="muted">{state}</span>
      {job.output && <Output tail>{job.output}</Output>}
    </div>
  );
}
