// The JSON of the HTTP API, as far as the console reads it. GET /v1/openapi.json has all of it.

/** The text of a JSON value as the server wrote it. Parsing it would round a large number. */
export type RawJson = string;

export type Context = Record<string, string>;

export interface Info {
  version: string;
  namespace: string;
  temporal_ui_url?: string;
  config_error?: string;
}

export interface Agent {
  name: string;
}

export type Status =
  | "pending"
  | "running"
  | "yielded"
  | "completed"
  | "exhausted"
  | "timeout"
  | "cut"
  | "refused"
  | "cancelled"
  | "failed";

export const isOpen = (status: Status) => status === "pending" || status === "running" || status === "yielded";

export interface State {
  status: Status;
  step: number;
  reason?: string;
  wake_at?: string;
}

export interface Tokens {
  input_tokens: number;
  output_tokens: number;
}

export interface Usage extends Tokens {
  requests: number;
  unreported_requests: number;
  usd?: number;
}

export interface Session extends State {
  session: string;
  /** Tells this session from an earlier one of its name. It is empty until a worker has opened it. */
  id: string;
  model: string;
  agent?: string;
  parent?: string;
  run_id: string;
  usage: Usage;
  spend: { tokens: number; usd?: number; requests: number; children?: Usage };
  context?: Context;
  holds: number;
  pruned_through?: number;
  created_at: string;
  updated_at: string;
}

export interface Budget {
  tokens?: number;
  usd?: number;
  per?: string;
}

export interface Allowance {
  limit: Budget;
  spent_tokens: number;
  spent_usd: number;
  renews_at?: string;
}

export interface Why extends State {
  waiting_for: string;
  text: string;
  every?: string;
  jobs?: Job[];
  failure?: { error: string; retry_at?: string };
  child_holds?: string[];
  budget?: Allowance;
}

export interface StoredFile {
  path: string;
  type?: "file" | "folder" | "link";
  size?: number;
  mod_time?: string;
  link?: string;
}

export interface Diff {
  folder: string;
  /** What changed and is not in the patch. */
  skipped: string[];
  unknown: string[];
  patch: string;
}

export interface Attachment {
  name: string;
  media_type: string;
  sha256: string;
  width?: number;
  height?: number;
}

export interface Connection {
  host: string;
  port?: number;
  status: "reached" | "refused" | "failed";
  reason?: string;
}

export interface Job {
  pid: number;
  command: string;
  exit_status?: number;
  output?: string;
  overdue?: boolean;
  lost?: boolean;
}

interface Envelope<Type> {
  type: Type;
  id: string;
  seq: number;
  at: string;
}

export interface UserMessage extends Envelope<"user_message"> {
  text: string;
  source: "prompt" | "signal" | "timer" | "reminder" | "schedule" | "condition" | "errand" | "job";
  files?: StoredFile[];
  folder?: { path: string; files: number };
  attachments?: Attachment[];
}

export interface ToolCall {
  id: string;
  name: string;
  arguments: string;
}

export interface ModelResponse extends Envelope<"model_response"> {
  step: number;
  content: string;
  reasoning: string;
  tool_calls: ToolCall[] | null;
}

export interface RequestUsage extends Envelope<"request_usage"> {
  response_event_id?: string;
  usage: Tokens | null;
  usd?: number;
  error?: string;
  interrupted?: boolean;
}

export interface ToolResult extends Envelope<"tool_result"> {
  call_id: string;
  response_event_id: string;
  execution_id: string;
  content: string;
  status: "completed" | "yielded" | "skipped" | "error" | "interrupted" | "unknown";
  attachments?: Attachment[];
  output?: RawJson;
  connections?: Connection[];
}

export interface Speech extends Envelope<"speech"> {
  text: string;
  files?: StoredFile[];
  status: "confirmed" | "held" | "rejected";
  reason: string;
  hold_id?: string;
  by?: string;
}

export interface HostCall extends Envelope<"host_call"> {
  name: string;
  arguments: string;
  status: "completed" | "error" | "unknown" | "held" | "started" | "rejected";
  result?: string;
  execution_id: string;
  errand_id?: string;
  hold_id?: string;
  by?: string;
}

export type TranscriptEvent =
  | UserMessage
  | ModelResponse
  | RequestUsage
  | ToolResult
  | Speech
  | HostCall
  | (Envelope<"briefing"> & { text: string })
  | (Envelope<"packages"> & { requested: string[] | null; versions: string[] | null })
  | (Envelope<"notice"> & { notes: string[] | null; connections?: Connection[] })
  | (Envelope<"jobs"> & { running: Job[] | null; ended?: Job[]; printed?: string })
  | (Envelope<"compaction"> & { summary: string });

export interface Verdict {
  approved: boolean;
  expired?: boolean;
  cancelled?: boolean;
  text?: string;
  reason?: string;
  by?: string;
  at: string;
}

export interface Hold {
  id: string;
  session: string;
  created_at: string;
  text?: string;
  files?: StoredFile[];
  call?: { name: string; arguments: RawJson; builtin?: boolean };
  reason?: string;
  context?: Context;
  expires_at?: string;
  verdict?: Verdict;
  outcome?: { status: string; error?: string };
}

export interface Schedule {
  id: string;
  session: string;
  every?: string;
  cron?: string;
  tz?: string;
  text: string;
  next: string[] | null;
  paused?: boolean;
  last_turn?: State;
}

export interface Tally {
  rows: number;
  running: number;
  completed: number;
  failed: number;
  cancelled: number;
  usage: Usage;
}

export interface Batch {
  id: string;
  name: string;
  status: Status;
  reason?: string;
  created_at: string;
  tally: Tally;
  context?: Context;
  budget?: Budget;
  /** How many rows it runs, if it is a trial. */
  limit?: number;
}

export interface Row {
  row: number;
  /** The row's own id or its file's name, or else its number. */
  id?: RawJson;
  status: Status;
  vars?: RawJson;
  output?: RawJson;
  error?: string;
  usage?: Usage;
}
