import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { get, hasStatus, post, route } from "../api/client";
import { indent, treeOf } from "../api/json";
import { useAction } from "../api/resource";
import type { Hold } from "../api/shapes";
import { reviewer } from "../ui/browser";
import { Button, Field, submitOnControlEnter } from "../ui/controls";
import { useShared } from "../ui/shared";
import { Problem } from "../ui/states";
import { Prose } from "../ui/text";
import { countUnseen } from "../ui/unseen";

/** The values of a hold that stay as text. */
export const rawInHolds = ["call.arguments"];

type Mode = "approve" | "edit" | "reject";

const verbs: Record<Mode, string> = { approve: "Approve", edit: "Approve the edit", reject: "Reject" };

interface DecideProps {
  hold: Hold;
  /** It is late if another verdict came first. */
  onDecided(hold: Hold, late: boolean): void;
}

/** The form stands below what would be sent and never floats over it, so a person has scrolled past all of that. */
export function Decide({ hold, onDecided }: DecideProps) {
  const [original] = useState(() => (hold.call ? indent(hold.call.arguments) : (hold.text ?? "")));
  const [mode, setMode] = useState<Mode>("approve");
  const [edit, setEdit] = useState(original);
  const [reason, setReason] = useState("");
  const name = useShared(reviewer);
  const action = useAction();
  const form = useRef<HTMLFormElement>(null);

  const changed = useRef(false);
  useLayoutEffect(() => {
    if (changed.current)
      form.current?.querySelector<HTMLElement>(mode === "approve" ? "[aria-keyshortcuts=e]" : "textarea")?.focus();
    changed.current = true;
  }, [mode]);

  const decide = async () => {
    if (mode === "edit") checkEdit(hold, edit);
    const verdict = {
      by: name.trim() || "console",
      text: mode === "edit" && edit !== original ? edit : undefined,
      reason: mode === "reject" ? reason : undefined,
    };
    const url = route(["held", hold.id, mode === "reject" ? "reject" : "approve"]);
    try {
      onDecided(await post<Hold>(url, verdict, { raw: rawInHolds }), false);
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
      onDecided(await get<Hold>(route(["held", hold.id]), new AbortController().signal, rawInHolds), true);
    }
  };

  return (
    <form
      ref={form}
      class="hold-decide form"
      onKeyDown={(event) => {
        if (event.key === "Escape") setMode("approve");
        else if (mode !== "approve") submitOnControlEnter(event);
      }}
      onSubmit={(event) => {
        event.preventDefault();
        action.run(decide);
      }}
    >
      {mode === "edit" && (
        <Field label={hold.call ? "Arguments, as one JSON object" : "Message"}>
          <textarea
            class={hold.call ? "mono" : ""}
            dir={hold.call ? "ltr" : "auto"}
            rows={6}
            spellcheck={!hold.call}
            value={edit}
            onInput={(event) => setEdit(event.currentTarget.value)}
          />
        </Field>
      )}
      {mode === "edit" && <UnseenInEdit text={hold.call ? indent(edit) : edit} />}
      {mode === "reject" && (
        <Field label="Reason" hint="The agent reads this, and can try again.">
          <textarea rows={2} dir="auto" value={reason} onInput={(event) => setReason(event.currentTarget.value)} />
        </Field>
      )}
      <Problem error={action.error} />
      <div class="buttons">
        <label class="reviewer">
          <span class="muted">Deciding as</span>
          <input
            value={name}
            placeholder="Your name"
            autocomplete="name"
            maxLength={200}
            onInput={(event) => reviewer.set(event.currentTarget.value)}
            // It belongs to no form, or Enter in it would approve.
            form="none"
          />
        </label>
        {mode === "approve" ? (
          <>
            <Button icon="stop" shortcut="r" disabled={action.busy} onClick={() => setMode("reject")}>
              Reject…
            </Button>
            <Button icon="edit" shortcut="e" disabled={action.busy} onClick={() => setMode("edit")}>
              Edit…
            </Button>
          </>
        ) : (
          <Button disabled={action.busy} onClick={() => setMode("approve")}>
            Go back
          </Button>
        )}
        <Button
          key={mode}
          submit
          kind={mode === "reject" ? "danger" : "primary"}
          icon={mode === "reject" ? "stop" : "check"}
          shortcut={mode === "approve" ? "a" : undefined}
          busy={action.busy}
          // The first click of a double one may be what opened this hold.
          onClick={(event) => event.detail > 1 && event.preventDefault()}
        >
          {verbs[mode]}
        </Button>
      </div>
    </form>
  );
}

/** The API takes an empty edit for none, and would then send the original. */
function checkEdit(hold: Hold, edit: string) {
  if (edit.trim() === "") throw new Error("The edit is empty: write what should be sent, or go back and reject it.");
  if (hold.call && treeOf(edit)?.type !== "object") {
    throw new Error('The arguments are not one JSON object: write them as in {"id": 7}.');
  }
}

/** A text field cannot mark unseen characters, so an edit that has some is shown again. */
function UnseenInEdit({ text }: { text: string }) {
  if (countUnseen(text) === 0) return null;
  return (
    <div class="payload">
      <p class="hint">The edit has characters that the field does not show:</p>
      <Prose exact>{text}</Prose>
    </div>
  );
}
