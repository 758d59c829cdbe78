import type { ComponentChildren } from "preact";
import { useTitle } from "../ui/browser";
import { Icon } from "../ui/icons";
import { Text } from "../ui/text";
import { spellOut } from "../ui/unseen";
import { link } from "./links";

interface HeaderProps {
  title: string;
  /** The list that the screen is one item of. */
  parent?: { label: string; href: string };
  badge?: ComponentChildren;
  /** The screen's actions. */
  children?: ComponentChildren;
}

/** The top of a screen. It also names the tab. */
export function ScreenHeader({ title, parent, badge, children }: HeaderProps) {
  useTitle(spellOut(title));
  return (
    <header class="screen-header">
      {parent && (
        <a class="crumb" href={parent.href} aria-label={`Back to ${parent.label}`}>
          <Icon name="back" />
          <span>{parent.label}</span>
        </a>
      )}
      <h1 title={spellOut(title)}>
        <Text>{title}</Text>
      </h1>
      {badge}
      <div class="buttons end">{children}</div>
    </header>
  );
}

/** A link to the Temporal Web UI. It is absent where the engine has none. */
export function TemporalLink({ href, children }: { href?: string; children: ComponentChildren }) {
  if (!href) return null;
  return (
    <a class="button quiet" href={href} target="_blank" rel="noreferrer">
      <Icon name="external" />
      <span>{children}</span>
    </a>
  );
}

export function SessionLink({ name }: { name: string }) {
  return (
    <a href={link("sessions", name)}>
      <Text exact>{name}</Text>
    </a>
  );
}
