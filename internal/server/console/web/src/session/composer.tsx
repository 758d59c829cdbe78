// Writes to a session. What is typed outlives a failure, a reload and a visit to another screen.

import { useMemo, useRef, useState } from "preact/hooks";
import { hasStatus, post, route } from "../api/client";
import { useAction } from "../api/resource";
import { isOpen, type Session } from "../api/shapes";
import { randomName } from "../ui/browser";
import { Button } from "../ui/controls";
import { FilePicker, PickedFiles, withFiles } from "../ui/picker";
import { Problem } from "../ui/states";

/** A message that the API has taken. */
export interface Sent {
  key: string;
  text: string;
  files: number;
  /** Its event will come after this seq. */
  after: number;
}

type Receipt = Pick<Sent, "after">;

/** Starts a turn, or hands a prompt to the one that is open. */
export function postTurn(session: string, input: object, files: File[], key: string): Promise<Receipt> {
  const form = new FormData();
  form.append("input", JSON.stringify(input));
  for (const file of files) form.append("files", file);
  return post(route(["sessions", session, "turns"]), files.length > 0 ? form : input, { key });
}

function useDraft(session: string): [string, (text: string) => void] {
  const key = `dormouse.draft.${session}`;
  const stored = <T,>(use: () => T) => {
    try {
      return use();
    } catch {
      return undefined; // The storage is full or forbidden.
    }
  };
  const [text, setText] = useState(() => stored(() => sessionStorage.getItem(key)) ?? "");
  return [
    text,
    (typed) => {
      setText(typed);
      stored(() => (typed ? sessionStorage.setItem(key, typed) : sessionStorage.removeItem(key)));
    },
  ];
}

export function Composer({ session, onSent }: { session: Session; onSent(sent: Sent): void }) {
  const name = session.session;
  const [text, setText] = useDraft(name);
  const [files, setFiles] = useState<File[]>([]);
  const action = useAction();
  const field = useRef<HTMLTextAreaElement>(null);
  // biome-ignore lint/correctness/useExhaustiveDependencies: one message has one key, however often it is sent again.
  const key = useMemo(() => randomName(16), [text, files]);
  const empty = !text.trim() && files.length === 0;
  const canResume = !isOpen(session.status) && session.status !== "completed";

  const send = (interrupt: boolean) =>
    action.run(async () => {
      // A wake leaves an open turn's settings as they are, but cannot carry files.
      const wakes = isOpen(session.status) && files.length === 0;
      try {
        const { after } = wakes
          ? await post<Receipt>(route(["sessions", name, "wake"]), { text, interrupt }, { key })
          : await postTurn(name, { prompt: text }, files, key);
        onSent({ key, text, files: files.length, after });
      } catch (error) {
        // The key is taken, so an attempt whose answer was lost has arrived by the other route.
        if (!hasStatus(error, 422)) throw error;
      }
      setText("");
      setFiles([]);
      field.current?.focus();
    });

  return (
    <form
      class="composer"
      onSubmit={(event) => {
        event.preventDefault();
        if (!empty) send(false);
      }}
      onDragOver={(event) => event.dataTransfer?.types.includes("Files") && event.preventDefault()}
      onDrop={(event) => {
        if (!event.dataTransfer?.files.length) return;
        event.preventDefault();
        setFiles(withFiles(files, event.dataTransfer.files));
      }}
    >
      <Problem error={action.error} />
      <PickedFiles files={files} onChange={setFiles} />
      <div class="composer-line">
        <FilePicker files={files} onChange={setFiles} />
        <textarea
          ref={field}
          rows={Math.min(text.split("\n").length, 8)}
          dir="auto"
          aria-label="Message"
          aria-keyshortcuts="m"
          placeholder="Write to the agent"
          readOnly={action.busy}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
          onPaste={(event) =>
            event.clipboardData?.files.length && setFiles(withFiles(files, event.clipboardData.files))
          }
          onKeyDown={(event) => {
            // A phone has no Shift+Enter, and in an input method Enter picks a word.
            if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches)
              return;
            event.preventDefault();
            event.currentTarget.form?.requestSubmit();
          }}
        />
        {session.status === "running" && files.length === 0 && (
          <Button icon="pause" onClick={() => send(true)}>
            {empty ? "Interrupt" : "Interrupt and send"}
          </Button>
        )}
        {empty && session.status === "yielded" && <Button onClick={() => send(false)}>Wake</Button>}
        {empty && canResume && <Button onClick={() => send(false)}>Resume</Button>}
        <Button submit kind="primary" icon="up" label="Send" disabled={empty} busy={action.busy} />
      </div>
    </form>
  );
}
