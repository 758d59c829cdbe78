// Turns a transcript's events into what a notebook shows. A response, its usage, and its cells' results and calls make
// one step. Every other event stands alone.

import type { HostCall, ModelResponse, RequestUsage, ToolCall, ToolResult, TranscriptEvent } from "../api/shapes";

export interface Cell {
  /** Absent if the excerpt begins after it. */
  call?: ToolCall;
  /** Absent while the cell runs. */
  result?: ToolResult;
  calls: HostCall[];
}

export interface Step {
  type: "step";
  id: string;
  /** Absent if the excerpt begins after it. */
  response?: ModelResponse;
  usage?: RequestUsage;
  cells: Cell[];
}

export type Entry = Step | Exclude<TranscriptEvent, ModelResponse | ToolResult>;

export function entriesOf(events: TranscriptEvent[]): Entry[] {
  const usage = new Map<string | undefined, RequestUsage>();
  const calls = new Map<string, HostCall[]>();
  for (const event of events) {
    if (event.type === "request_usage") usage.set(event.response_event_id, event);
    if (event.type === "tool_result") calls.set(event.execution_id, []);
  }

  const entries: Entry[] = [];
  const steps = new Map<string, Step>();
  const begin = (step: Step) => {
    steps.set(step.id, step);
    entries.push(step);
    return step;
  };
  for (const event of events) {
    if (event.type === "model_response") {
      const cells = (event.tool_calls ?? []).map((call) => ({ call, calls: [] }));
      begin({ type: "step", id: event.id, response: event, usage: usage.get(event.id), cells });
    } else if (event.type === "tool_result") {
      const id = event.response_event_id;
      const { cells } = steps.get(id) ?? begin({ type: "step", id, cells: [] });
      const ran = { result: event, calls: calls.get(event.execution_id) ?? [] };
      const cell = cells.find(({ call, result }) => call?.id === event.call_id && !result);
      if (cell) Object.assign(cell, ran);
      else cells.push(ran);
    } else if (event.type === "host_call" && !event.hold_id && calls.has(event.execution_id)) {
      calls.get(event.execution_id)?.push(event);
    } else if (event.type !== "request_usage" || event.error) {
      entries.push(event);
    }
  }
  return entries;
}

/** Returns the ids of the holds that an entry filed. */
export function holdsOf(entry: Entry): string[] {
  if (entry.type === "speech") return entry.status === "held" ? [entry.id] : [];
  const calls =
    entry.type === "step" ? entry.cells.flatMap((cell) => cell.calls) : entry.type === "host_call" ? [entry] : [];
  return calls.flatMap((call) => (call.status === "held" && call.errand_id ? [call.errand_id] : []));
}

/** Counts the events that a step is made of. */
export const countParts = ({ response, usage, cells }: Step) =>
  [response, usage, ...cells.flatMap(({ result, calls }) => [result, ...calls])].filter(Boolean).length;
