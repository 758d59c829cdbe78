import type { ComponentChildren } from "preact";
import type { Context, Status } from "../api/shapes";
import { Icon, type IconName } from "./icons";
import { Text } from "./text";

/** Amber is kept for one thing: a person has to act. */
export type Tone = "busy" | "asleep" | "person" | "good" | "bad" | "plain";

export const statuses: Record<Status, { label: string; tone: Tone; icon: IconName }> = {
  pending: { label: "Pending", tone: "plain", icon: "pending" },
  running: { label: "Running", tone: "busy", icon: "running" },
  yielded: { label: "Asleep", tone: "asleep", icon: "moon" },
  completed: { label: "Completed", tone: "good", icon: "done" },
  failed: { label: "Failed", tone: "bad", icon: "alert" },
  exhausted: { label: "Exhausted", tone: "bad", icon: "alert" },
  timeout: { label: "Timed out", tone: "bad", icon: "clock" },
  cut: { label: "Cut short", tone: "bad", icon: "alert" },
  refused: { label: "Refused", tone: "bad", icon: "stop" },
  cancelled: { label: "Cancelled", tone: "plain", icon: "stop" },
};

export function Badge({ tone, icon, children }: { tone: Tone; icon?: IconName; children: ComponentChildren }) {
  return (
    <span class={`badge ${tone}`}>
      {icon && <Icon name={icon} />}
      {children}
    </span>
  );
}

export function StatusBadge({ status }: { status: Status }) {
  const { label, tone, icon } = statuses[status] ?? { label: status, tone: "plain", icon: "pending" };
  return (
    <Badge tone={tone} icon={icon}>
      {label}
    </Badge>
  );
}

/** Whom a session acts for. */
export function ContextTags({ context = {}, exact }: { context?: Context; exact?: boolean }) {
  return (
    <>
      {Object.entries(context).map(([key, value]) => (
        <span class="tag" key={key}>
          <span class="muted">
            <Text exact={exact}>{key}</Text>
          </span>{" "}
          <Text exact={exact}>{value}</Text>
        </span>
      ))}
    </>
  );
}
