// The dialogs that start, fork, cancel and remove a session.

import { useMemo, useState } from "preact/hooks";
import { get, hasStatus, post, remove, route } from "../api/client";
import { useGet } from "../api/resource";
import type { Agent } from "../api/shapes";
import { go, link } from "../app/links";
import { randomName } from "../ui/browser";
import { Field, FormDialog } from "../ui/controls";
import { FilePicker, PickedFiles } from "../ui/picker";
import { Text } from "../ui/text";
import { spellOut } from "../ui/unseen";
import { postTurn } from "./composer";

export function NewSession({ onClose }: { onClose(): void }) {
  const [files, setFiles] = useState<File[]>([]);
  const madeUp = useMemo(() => `s-${randomName(4)}`, []);
  const start = async (field: (name: string) => string) => {
    const name = field("name").trim() || madeUp;
    if (name !== madeUp) await checkFree(name);
    const input = {
      prompt: field("prompt"),
      agent: field("agent"),
      model: field("model").trim(),
      context: contextOf(field("context")),
    };
    await postTurn(name, input, files, madeUp);
    go(link("sessions", name));
  };
  return (
    <FormDialog title="New session" verb="Start" onSubmit={start} onClose={onClose}>
      <Field label="Prompt">
        <textarea name="prompt" rows={4} dir="auto" required placeholder="What should the agent do?" />
      </Field>
      <div class="buttons">
        <FilePicker files={files} onChange={setFiles} />
        {files.length === 0 && <span class="hint">Files go into its workspace.</span>}
        <PickedFiles files={files} onChange={setFiles} />
      </div>
      <div class="pair">
        <Field label="Name">
          <input name="name" placeholder={madeUp} autocomplete="off" />
        </Field>
        <AgentField none="The default" />
      </div>
      <div class="pair">
        <Field label="Model">
          <input name="model" placeholder="The agent's own" autocapitalize="off" spellcheck={false} />
        </Field>
        <Field label="Context" hint="Whom it acts for, one key=value a line.">
          <textarea name="context" rows={1} placeholder="customer=ana" autocapitalize="off" spellcheck={false} />
        </Field>
      </div>
    </FormDialog>
  );
}

/** Picks one of the engine's agents, or none. */
export function AgentField({ none }: { none: string }) {
  const agents = useGet<Agent[]>(route(["agents"])).data ?? [];
  return (
    <Field label="Agent">
      <select name="agent">
        <option value="">{none}</option>
        {agents.map(({ name }) => (
          <option key={name} value={name}>
            {spellOut(name)}
          </option>
        ))}
      </select>
    </Field>
  );
}

/** The API would add the prompt to a session that has the name, which is not what "new" means. */
async function checkFree(name: string) {
  try {
    await get(route(["sessions", name]), new AbortController().signal);
  } catch (error) {
    if (hasStatus(error, 404)) return;
    throw error;
  }
  throw new Error("There is a session of that name already: pick another, or open it and write there.");
}

function contextOf(text: string) {
  const lines = text.split("\n").filter((line) => line.trim() !== "");
  const pairs = lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`The context's line "${line}" has no key: write it as key=value.`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
  return pairs.length > 0 ? Object.fromEntries(pairs) : undefined;
}

interface SessionDialogProps {
  session: string;
  onClose(): void;
}

/** A step's response. With no seq it is the session's end. */
export interface ForkPoint {
  seq?: number;
  step?: number;
}

export function Fork({ session, at, onClose }: SessionDialogProps & { at: ForkPoint }) {
  const suggested = useMemo(() => `${session}-${randomName(2)}`, [session]);
  const fork = async (field: (name: string) => string) => {
    const name = field("name").trim();
    await post(route(["sessions", session, "fork"]), { name, at: at.seq, nearest: field("nearest") !== "" });
    go(link("sessions", name));
  };
  return (
    <FormDialog
      title={at.seq ? `Fork after step ${at.step}` : "Fork this session"}
      verb="Fork"
      onSubmit={fork}
      onClose={onClose}
    >
      <p class="muted">
        The fork has the transcript, the variables and the files as they were then. It does nothing until you write to
        it, and this session is not changed.
      </p>
      <Field label="Name">
        <input name="name" defaultValue={suggested} required autocomplete="off" />
      </Field>
      <label class="check">
        <input type="checkbox" name="nearest" />
        If that step's snapshot is no longer kept, use the nearest earlier one
      </label>
    </FormDialog>
  );
}

export function Cancel({ session, onClose }: SessionDialogProps) {
  const cancel = () => post(route(["sessions", session, "cancel"]));
  return (
    <FormDialog title="Cancel this turn?" verb="Cancel the turn" danger onSubmit={cancel} onClose={onClose}>
      <p class="muted">
        Its children are cancelled too, and what it holds is rejected. The transcript, the variables and the files stay,
        and you can resume it.
      </p>
    </FormDialog>
  );
}

export function Remove({ session, onClose }: SessionDialogProps) {
  const submit = () => remove(route(["sessions", session])).then(() => go(link("sessions")));
  return (
    <FormDialog title="Remove this session?" verb="Remove for good" danger onSubmit={submit} onClose={onClose}>
      <p class="muted">
        This deletes{" "}
        <strong>
          <Text>{session}</Text>
        </strong>{" "}
        with its transcript, variables, files and schedules. An open turn is ended. It cannot be undone.
      </p>
    </FormDialog>
  );
}
