import { useRef, useState } from "preact/hooks";
import { get, route } from "../api/client";
import { useGet, usePaged, useResource } from "../api/resource";
import type { Agent, Session, Why } from "../api/shapes";
import { link, replace } from "../app/links";
import { ScreenHeader } from "../app/screen";
import { NewSession } from "../session/dialogs";
import { RowReason, SessionBadge, WhyLine } from "../session/why";
import { Button, Pager } from "../ui/controls";
import { compact, dollars } from "../ui/format";
import { Icon } from "../ui/icons";
import { Empty, Loaded } from "../ui/states";
import { ContextTags, statuses } from "../ui/status";
import { Relative, Text } from "../ui/text";
import { spellOut } from "../ui/unseen";

export function SessionsScreen({ query }: { query: URLSearchParams }) {
  const filter = {
    q: query.get("q") ?? "",
    status: query.get("status") ?? "",
    agent: query.get("agent") ?? "",
    parent: query.get("parent") ?? "",
  };
  const order = query.get("order") ?? "";
  const change = (part: Record<string, string>) => replace(link("sessions", undefined, { ...filter, order, ...part }));
  const list = usePaged<Session>(["sessions"], { ...filter, order }, { every: 2000 });
  const agents = useGet<Agent[]>(route(["agents"])).data?.map(({ name }) => name) ?? [];
  const stalls = useStalls(list.data);
  const [starting, setStarting] = useState(false);
  const filtered = Object.values(filter).some(Boolean);

  return (
    <>
      <ScreenHeader title="Sessions">
        <Button kind="primary" icon="plus" label="New session" shortcut="n" onClick={() => setStarting(true)}>
          New session
        </Button>
      </ScreenHeader>
      <search class="toolbar">
        <label class="search">
          <Icon name="search" />
          <input
            type="search"
            aria-label="Search sessions"
            aria-keyshortcuts="/"
            placeholder="Search by name, agent, model, reason or context"
            value={filter.q}
            onInput={(event) => change({ q: event.currentTarget.value })}
            onKeyDown={({ key }) =>
              (key === "ArrowDown" || key === "Enter") && document.querySelector<HTMLElement>("[data-row]")?.focus()
            }
          />
          <kbd>/</kbd>
        </label>
        <select
          aria-label="Status"
          value={filter.status}
          onChange={(event) => change({ status: event.currentTarget.value })}
        >
          <option value="">Any status</option>
          {Object.entries(statuses)
            .filter(([status]) => status !== "pending")
            .map(([status, { label }]) => (
              <option key={status} value={status}>
                {label}
              </option>
            ))}
        </select>
        <select
          aria-label="Agent"
          value={filter.agent}
          onChange={(event) => change({ agent: event.currentTarget.value })}
        >
          <option value="">Any agent</option>
          {[...new Set([...agents, filter.agent])].filter(Boolean).map((name) => (
            <option key={name} value={name}>
              {spellOut(name)}
            </option>
          ))}
        </select>
        <select aria-label="Order" value={order} onChange={(event) => change({ order: event.currentTarget.value })}>
          <option value="">Newest</option>
          <option value="updated">Last active</option>
        </select>
        {filter.parent && (
          <Button icon="close" onClick={() => change({ parent: "" })}>
            Children of <Text>{filter.parent}</Text>
          </Button>
        )}
      </search>
      <div class="scroller">
        <Loaded resource={list}>
          {(sessions) => {
            if (sessions.length > 0) return <SessionTable sessions={sessions} stalls={stalls} />;
            return filtered ? (
              <Empty icon="search" title="No session matches">
                <Button onClick={() => replace(link("sessions"))}>Clear the filters</Button>
              </Empty>
            ) : (
              <Empty icon="moon" title="No sessions yet">
                <p>
                  Start one here, or with <code>dormouse run "a prompt"</code>. It is listed as soon as it begins.
                </p>
                <Button onClick={() => setStarting(true)}>Start a session</Button>
              </Empty>
            );
          }}
        </Loaded>
        <Pager list={list} />
      </div>
      {starting && <NewSession onClose={() => setStarting(false)} />}
    </>
  );
}

/** A running session whose row has stood still for this long may be stuck. */
const quietFor = 10_000;
const mostAsked = 10;

/** Asks why of the sessions that may be stuck. That can take seconds, so it asks of few, and of one at a time. */
function useStalls(sessions: Session[] = []): Map<string, Why> | undefined {
  const quiet = useRef<Session[]>([]);
  quiet.current = sessions.filter(
    ({ status, updated_at: at }) => status === "running" && Date.now() - Date.parse(at) > quietFor,
  );
  const ask = async (signal: AbortSignal) => {
    const answers = new Map<string, Why>();
    for (const { session, updated_at: at } of quiet.current.slice(0, mostAsked)) {
      answers.set(at + session, await get<Why>(route(["sessions", session, "why"]), signal));
    }
    return answers;
  };
  return useResource(quiet.current.length > 0 ? "stalls" : undefined, ask, { every: 5000 }).data;
}

function SessionTable({ sessions, stalls }: { sessions: Session[]; stalls?: Map<string, Why> }) {
  return (
    <table class="table cards sessions">
      <thead>
        <tr>
          <th>Session</th>
          <th>Status</th>
          <th>Why</th>
          <th class="number">Tokens</th>
          <th class="number">Cost</th>
          <th class="number">Active</th>
        </tr>
      </thead>
      <tbody>
        {sessions.map((session) => {
          const why = stalls?.get(session.updated_at + session.session);
          return (
            <tr key={session.session}>
              <td class="lead">
                <a class="row-link one-line" data-row href={link("sessions", session.session)}>
                  <Text>{session.session}</Text>
                </a>
                <div class="one-line hint">
                  <Text>{session.agent || session.model}</Text>
                  {session.parent && " · child"} <ContextTags context={session.context} />
                </div>
              </td>
              <td class="state">
                <SessionBadge session={session} why={why} />
              </td>
              <td class="whole muted">
                <div class="two-lines">{why ? <WhyLine why={why} /> : <RowReason session={session} />}</div>
              </td>
              <td class="number" data-unit="tokens">
                {compact(session.spend.tokens)}
              </td>
              <td class={`number ${session.spend.usd ? "" : "absent"}`}>{dollars(session.spend.usd)}</td>
              <td class="number muted">
                <Relative at={session.updated_at} />
              </td>
            </tr>
          );
        })}
      </tbody>
    </table>
  );
}
