import type { ButtonHTMLAttributes, ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { type Paged, useAction } from "../api/resource";
import { theme } from "./browser";
import { Icon, type IconName } from "./icons";
import { useShared } from "./shared";
import { Problem } from "./states";

interface ButtonProps extends Pick<ButtonHTMLAttributes<HTMLButtonElement>, "onClick" | "disabled" | "children"> {
  kind?: "primary" | "danger" | "quiet";
  icon?: IconName;
  /** The name of a button that has only an icon, or whose words do not say enough. */
  label?: string;
  /** The key that presses it: see app/keys.ts. */
  shortcut?: string;
  submit?: boolean;
  /** A busy button keeps the focus, which a disabled one would lose. */
  busy?: boolean;
}

export function Button({ kind, icon, label, shortcut, submit, busy, children, ...rest }: ButtonProps) {
  return (
    <button
      {...rest}
      type={submit ? "submit" : "button"}
      class={`button ${kind ?? ""} ${children ? "" : "square"}`}
      aria-label={label}
      aria-busy={busy}
      aria-keyshortcuts={shortcut}
      title={label}
    >
      {busy ? <Icon name="running" /> : icon && <Icon name={icon} />}
      {children && <span>{children}</span>}
    </button>
  );
}

interface ChoiceProps<T> {
  label: string;
  value: T;
  options: { value: T; label: string; icon?: IconName }[];
  onChange(value: T): void;
}

/** A row of buttons, of which one is pressed. */
export function Choice<T extends string>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map((option) => (
        <button
          key={option.value}
          type="button"
          aria-pressed={option.value === value}
          aria-label={option.icon && option.label}
          title={option.icon && option.label}
          onClick={() => onChange(option.value)}
        >
          {option.icon ? <Icon name={option.icon} /> : option.label}
        </button>
      ))}
    </fieldset>
  );
}

export function ThemeChoice() {
  return (
    <Choice
      label="Theme"
      value={useShared(theme)}
      onChange={(value) => theme.set(value)}
      options={[
        { value: "system", label: "System theme", icon: "screen" },
        { value: "light", label: "Light theme", icon: "sun" },
        { value: "dark", label: "Dark theme", icon: "moon" },
      ]}
    />
  );
}

export function Field({ label, hint, children }: { label: string; hint?: string; children: ComponentChildren }) {
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: the control is the child.
    <label class="field">
      <span class="field-label">{label}</span>
      {children}
      {hint && <span class="hint">{hint}</span>}
    </label>
  );
}

interface DialogProps {
  title: string;
  wide?: boolean;
  onClose(): void;
  children: ComponentChildren;
}

/** A modal dialog, open for as long as it is rendered. The browser keeps the focus in it, and gives it back. */
export function Dialog({ title, wide, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} class={wide ? "wide" : ""} aria-labelledby={heading} onClose={onClose}>
      <h2 id={heading}>{title}</h2>
      {children}
      <div class="dialog-close">
        <Button kind="quiet" icon="close" label="Close" onClick={onClose} />
      </div>
    </dialog>
  );
}

interface FormDialogProps extends Omit<DialogProps, "wide"> {
  /** The words on the button that submits. */
  verb: string;
  danger?: boolean;
  /** The dialog closes once this has succeeded. If it fails, the dialog says why and keeps what was typed. */
  onSubmit(field: (name: string) => string): Promise<unknown>;
}

export function FormDialog({ title, verb, danger, onSubmit, onClose, children }: FormDialogProps) {
  const action = useAction();
  return (
    <Dialog title={title} onClose={onClose}>
      <form
        class="form"
        onKeyDown={submitOnControlEnter}
        onSubmit={(event) => {
          event.preventDefault();
          const values = new FormData(event.currentTarget);
          action.run(() => onSubmit((name) => String(values.get(name) ?? "")).then(onClose));
        }}
      >
        {children}
        <Problem error={action.error} />
        <div class="buttons end">
          <Button onClick={onClose}>Go back</Button>
          <Button submit kind={danger ? "danger" : "primary"} busy={action.busy}>
            {verb}
          </Button>
        </div>
      </form>
    </Dialog>
  );
}

export function submitOnControlEnter(event: KeyboardEvent & { currentTarget: HTMLFormElement }) {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  event.currentTarget.requestSubmit();
}

export function Pager<T>({ list }: { list: Paged<T> }) {
  if (!list.previous && !list.next) return null;
  return (
    <nav class="pager" aria-label="Pages">
      <span class="muted">Page {list.page}</span>
      <Button shortcut="[" disabled={!list.previous} onClick={list.previous}>
        Previous
      </Button>
      <Button shortcut="]" disabled={!list.next} onClick={list.next}>
        Next
      </Button>
    </nav>
  );
}

/** One line of a list of facts, which is a <dl class="facts">. */
export function Fact({ name, children }: { name: ComponentChildren; children: ComponentChildren }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children}</dd>
    </div>
  );
}
