// A step: the model's scratchpad, and each cell with what came of it.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { route } from "../api/client";
import { codeOf } from "../api/json";
import type { Attachment, Connection, HostCall, ToolResult } from "../api/shapes";
import { link } from "../app/links";
import { Button } from "../ui/controls";
import { capital, compact, dollars, tokensOf } from "../ui/format";
import { Icon, type IconName } from "../ui/icons";
import { Json } from "../ui/json";
import { Badge, type Tone } from "../ui/status";
import { Clock, Folded, Output, Prose, Text } from "../ui/text";
import { spellOut } from "../ui/unseen";
import { Code } from "./code";
import type { Cell, Step } from "./entries";
import type { Writing } from "./transcript";

interface StepProps {
  session: string;
  step: Step;
  onFork(at: { seq: number; step: number }): void;
}

export function StepView({ session, step: { response, usage, cells }, onFork }: StepProps) {
  return (
    <div class="step">
      {response && (
        <header class="meta">
          <h2>Step {response.step}</h2>
          <Clock at={response.at} />
          {usage?.usage && <span>{compact(tokensOf(usage.usage))} tokens</span>}
          {!!usage?.usd && <span>{dollars(usage.usd)}</span>}
          <Button
            kind="quiet"
            icon="fork"
            shortcut="f"
            label={`Fork after step ${response.step}`}
            onClick={() => onFork(response)}
          >
            Fork
          </Button>
        </header>
      )}
      {response?.reasoning.trim() && (
        <Disclosure icon="note" summary="Reasoning">
          <Prose>{response.reasoning.trim()}</Prose>
        </Disclosure>
      )}
      <Scratchpad text={response?.content ?? ""} />
      {cells.map((cell) => (
        <CellView key={cell.call?.id ?? cell.result?.id} session={session} cell={cell} />
      ))}
    </div>
  );
}

/** The response that is streaming in. */
export function StepBeingWritten({ writing: { reasoning, content, calls } }: { writing: Writing }) {
  if (!reasoning && !content && calls.length === 0) return null;
  return (
    <div class="step writing">
      <header class="meta">
        <h2>Being written</h2>
      </header>
      <Scratchpad text={content || reasoning} tail />
      {calls.map((args, i) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: a call that is streaming has only its position.
        <div class="cell" key={i}>
          <Code code={codeOf(args) ?? ""} whole />
        </div>
      ))}
    </div>
  );
}

function Scratchpad({ text, tail }: { text: string; tail?: boolean }) {
  if (!text.trim()) return null;
  return (
    <div class="scratchpad">
      <span class="scratchpad-label" title="The model's own notes. They are sent to nobody.">
        Scratchpad
      </span>
      <div>
        <Folded text={text.trim()} lines={10} tail={tail}>
          {(shown) => <Prose>{shown}</Prose>}
        </Folded>
      </div>
    </div>
  );
}

const endings: Partial<Record<ToolResult["status"], Tone>> = {
  error: "bad",
  unknown: "bad",
  interrupted: "plain",
  skipped: "plain",
};

/** Splits what the model was told: a line such as "[2027-01-02T05:48:24Z · ran 12ms]", the output, and dormouse's notes. */
function readObservation(content: string) {
  const lines = content.split("\n");
  const facts = /^\[.*\]$/.test(lines[0] ?? "") ? lines.shift() : undefined;
  let from = lines.length;
  for (let i = from - 1; /^((Note|Yielded|Finished): |- )/.test(lines[i] ?? ""); i--) {
    if (!lines[i]?.startsWith("- ")) from = i; // A note may end in a list.
  }
  const notes = lines.splice(from);
  const output = lines.join("\n");
  return {
    ran: facts?.match(/ran (.*)\]/)?.[1],
    output: output === "(executed with no output)" ? "" : output,
    notes: notes.join("\n"),
  };
}

function CellView({ session, cell: { call, result, calls } }: { session: string; cell: Cell }) {
  const { ran, output, notes } = readObservation(result?.content ?? "");
  const tone = result && endings[result.status];
  return (
    <div class={`cell ${tone ?? ""}`}>
      <div class="cell-facts">
        {tone && result && <Badge tone={tone}>{capital(result.status)}</Badge>}
        {result ? ran : <Icon name="running" />}
      </div>
      {call && <Code code={(call.name === "python" && codeOf(call.arguments)) || call.arguments} />}
      {calls.length > 0 && (
        <div class="cell-part">
          {calls.map((hostCall) => (
            <CallView key={hostCall.id} call={hostCall} />
          ))}
        </div>
      )}
      {(output || result?.attachments) && (
        <div class="cell-part result">
          {output && <Output tail={result?.status === "error"}>{output}</Output>}
          <Pictures session={session} attachments={result?.attachments} />
        </div>
      )}
      {notes && (
        <div class="cell-part value hint">
          <Folded text={notes} lines={6}>
            {(shown) => <Prose>{shown}</Prose>}
          </Folded>
        </div>
      )}
      {result?.output && (
        <div class="cell-part value">
          <Json text={result.output} />
        </div>
      )}
      {result?.connections && (
        <div class="cell-part value">
          <Connections connections={result.connections} />
        </div>
      )}
    </div>
  );
}

interface DisclosureProps {
  icon: IconName;
  summary: ComponentChildren;
  children: ComponentChildren;
}

/** A line that opens. What is inside is not drawn until then. */
export function Disclosure({ icon, summary, children }: DisclosureProps) {
  const [open, setOpen] = useState(false);
  return (
    <details class="disclosure" onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name={icon} />
        {summary}
        <Icon name="chevron" />
      </summary>
      {open && <div class="disclosed">{children}</div>}
    </details>
  );
}

const callTones: Record<HostCall["status"], Tone> = {
  completed: "good",
  started: "plain",
  held: "plain",
  rejected: "bad",
  error: "bad",
  unknown: "bad",
};

export function CallView({ call }: { call: HostCall }) {
  const child = call.name === "runtime.spawn" && call.errand_id;
  const summary = (
    <>
      <span class="call">
        <strong>
          <Text>{call.name}</Text>
        </strong>{" "}
        <Text>{call.arguments.slice(0, 160)}</Text>
      </span>
      <Badge tone={callTones[call.status]}>
        {capital(call.status)}
        {call.by && (
          <span>
            · decided by <Text>{call.by}</Text>
          </span>
        )}
      </Badge>
    </>
  );
  return (
    <>
      <Disclosure icon="call" summary={summary}>
        <h3>Arguments</h3>
        <Json text={call.arguments} />
        {call.result && <h3>{call.status === "error" ? "Error" : "Result"}</h3>}
        {call.result && <Json text={call.result} />}
      </Disclosure>
      {child && (
        <a class="child" href={link("sessions", child)}>
          Open the child <Text>{child}</Text>
        </a>
      )}
    </>
  );
}

export function Pictures({ session, attachments = [] }: { session: string; attachments?: Attachment[] }) {
  return (
    <>
      {attachments
        .filter(({ media_type }) => media_type.startsWith("image/"))
        .map(({ sha256, name, width, height }) => (
          <img
            key={sha256}
            class="picture"
            src={route(["sessions", session, "attachments", sha256])}
            alt={spellOut(name)}
            width={width}
            height={height}
            loading="lazy"
          />
        ))}
    </>
  );
}

export function Connections({ connections = [] }: { connections?: Connection[] }) {
  return (
    <ul class="connections" aria-label="Connections">
      {connections.map(({ host, port, status, reason }) => (
        <li key={`${host}:${port}:${status}`}>
          <Icon name="globe" />
          <Text exact>{port ? `${host}:${port}` : host}</Text>
          <Badge tone={status === "reached" ? "good" : "bad"}>{capital(status)}</Badge>
          {reason && <Text>{reason}</Text>}
        </li>
      ))}
    </ul>
  );
}
