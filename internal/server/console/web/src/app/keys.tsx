// The keyboard. A control names its own key in aria-keyshortcuts, so a key works exactly when its control is shown.

import { useEffect } from "preact/hooks";
import { shortcuts } from "../ui/browser";
import { Dialog, Fact } from "../ui/controls";
import { useShared } from "../ui/shared";
import { go, link } from "./links";

const screens = new Map([
  ["s", "sessions"],
  ["i", "inbox"],
  ["c", "schedules"],
  ["b", "batches"],
]);

const shown = (selector: string) =>
  [...document.querySelectorAll<HTMLElement>(selector)].filter((element) => element.checkVisibility());

export function useKeys() {
  useEffect(() => {
    let previous = "";
    const listen = (event: KeyboardEvent) => {
      const { key, target } = event;
      const typing = target instanceof HTMLElement && target.matches("input, textarea, select");
      if (typing && key === "Escape" && !target.closest("dialog")) target.blur();
      if (/^(Arrow|Page|Home|End| $)/.test(key) && target instanceof HTMLElement && target.matches("main, body"))
        focusContent();
      // AltGr, which some layouts need for "[" and "]", is reported as Control with Alt.
      const modified = event.metaKey || (event.ctrlKey && !event.altKey);
      if (typing || modified || shortcuts.value !== "on" || document.querySelector("dialog[open]")) return;
      const screen = previous === "g" && screens.get(key);
      previous = key;
      if (screen) go(link(screen));
      else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
      else if (press(key)) event.preventDefault();
    };
    addEventListener("keydown", listen);
    return () => removeEventListener("keydown", listen);
  }, []);
}

/** The keys that scroll go to what has the focus, and a new screen has it as a whole. */
function focusContent() {
  const scroller = shown("main .scroller").at(-1);
  if (scroller && !scroller.hasAttribute("tabindex")) scroller.tabIndex = -1;
  scroller?.focus();
}

/** A button that submits only takes the focus, so that no single key approves anything. */
function press(key: string): boolean {
  const controls = shown(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  const row = document.activeElement?.closest("[data-entry]");
  const control = controls.find((candidate) => row?.contains(candidate)) ?? controls[0];
  control?.focus();
  if (control?.matches("a, button[type=button]")) control.click();
  return control !== undefined;
}

/** Moves the focus to the next or the previous row of the list, or entry of the notebook. */
function move(by: 1 | -1) {
  const entries = shown("main [data-entry]");
  const rows = entries.length > 0 ? entries : shown("main [data-row]");
  let at = rows.findIndex((row) => row.contains(document.activeElement));
  if (at < 0) at = rows.findIndex((row) => row.hasAttribute("aria-current"));
  const next = at < 0 ? rows.at(entries.length > 0 ? -1 : 0) : rows[at + by];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
  if (next?.dataset.row === "opens") next.click();
}

const groups: Record<string, [keys: string, action: string][]> = {
  Anywhere: [
    ["g s", "Sessions"],
    ["g i", "Inbox"],
    ["g c", "Schedules"],
    ["g b", "Batches"],
    ["Esc", "Leave a field or a dialog"],
    ["?", "This list"],
  ],
  Lists: [
    ["j", "Next row or step"],
    ["k", "Previous row or step"],
    ["[ ]", "Previous or next page"],
    ["/", "Search"],
    ["n", "New session or schedule"],
  ],
  "A session": [
    ["1 2 3", "Notebook, conversation, files"],
    ["m", "Write a message"],
    ["f", "Fork, at the step in focus"],
    ["l", "Jump to the latest"],
  ],
  "A hold": [
    ["a Enter", "Approve"],
    ["e", "Edit"],
    ["r", "Reject"],
    ["Ctrl+Enter", "Give the edit or the reason"],
  ],
};

export function Shortcuts({ onClose }: { onClose(): void }) {
  return (
    <Dialog wide title="Keyboard shortcuts" onClose={onClose}>
      <div class="shortcuts">
        {Object.entries(groups).map(([group, lines]) => (
          <section key={group}>
            <h3>{group}</h3>
            <dl>
              {lines.map(([keys, action]) => (
                <Fact key={keys} name={action}>
                  {keys.split(" ").map((key) => (
                    <kbd key={key}>{key}</kbd>
                  ))}
                </Fact>
              ))}
            </dl>
          </section>
        ))}
      </div>
      <label class="check">
        <input
          type="checkbox"
          checked={useShared(shortcuts) === "on"}
          onChange={(event) => shortcuts.set(event.currentTarget.checked ? "on" : "off")}
        />
        Use these shortcuts
      </label>
    </Dialog>
  );
}
