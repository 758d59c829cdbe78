import { useCallback, useContext, useEffect, useState } from "preact/hooks";
import { hasStatus, route } from "../api/client";
import { useGet } from "../api/resource";
import { type Hold, isOpen, type Session, type UserMessage, type Why } from "../api/shapes";
import { Engine } from "../app/engine";
import { link } from "../app/links";
import { ScreenHeader } from "../app/screen";
import { rawInHolds } from "../holds/decide";
import { Button } from "../ui/controls";
import { capital } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { Details } from "./details";
import { Cancel, Fork, type ForkPoint, Remove } from "./dialogs";
import { Notebook } from "./notebook";
import { SessionBadge } from "./why";
import { Changes, Files } from "./workspace";

const parent = { label: "Sessions", href: link("sessions") };
const noHolds: Hold[] = [];

export function SessionScreen({ name, view }: { name: string; view: string }) {
  const row = useGet<Session>(route(["sessions", name]), { every: 3000 });
  if (hasStatus(row.error, 404)) {
    return (
      <>
        <ScreenHeader title={name} parent={parent} />
        <Empty icon="search" title="There is no such session">
          <p>It may have been removed.</p>
        </Empty>
      </>
    );
  }
  return (
    <>
      {!row.data && <ScreenHeader title={name} parent={parent} />}
      <Loaded resource={row}>
        {(session) => <SessionView session={session} view={view || "notebook"} reload={row.reload} />}
      </Loaded>
    </>
  );
}

function SessionView({ session, view, reload }: { session: Session; view: string; reload(): void }) {
  const name = session.session;
  const why = useGet<Why>(route(["sessions", name, "why"]), { every: 3000, rest: 1000 });
  const hasHolds = session.holds > 0 || why.data?.child_holds !== undefined;
  const holds = useGet<Hold[]>(hasHolds ? route(["held"], { session: name }) : undefined, {
    every: 3000,
    raw: rawInHolds,
  });
  const { recount } = useContext(Engine);
  const onNews = useCallback(() => {
    for (const again of [reload, why.reload, holds.reload]) again();
  }, [reload, why.reload, holds.reload]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the inbox's count follows this one.
  useEffect(recount, [session.holds]);

  const [fork, setFork] = useState<ForkPoint>();
  const [ending, setEnding] = useState<"cancel" | "remove">();
  const closeEnding = () => {
    setEnding(undefined);
    if (ending === "cancel") onNews();
  };

  const views = ["notebook", "conversation", "files", ...(useHasFolder(session) ? ["changes"] : []), "details"];
  return (
    <>
      <ScreenHeader title={name} parent={parent} badge={<SessionBadge session={session} why={why.data} />}>
        <Button icon="fork" label="Fork this session" shortcut="f" onClick={() => setFork({})}>
          Fork
        </Button>
        {(isOpen(session.status) || session.holds > 0) && (
          <Button icon="stop" label="Cancel this turn" onClick={() => setEnding("cancel")}>
            Cancel
          </Button>
        )}
        <Button icon="trash" label="Remove this session" onClick={() => setEnding("remove")} />
      </ScreenHeader>
      <div class="session" data-view={view}>
        <nav class="tabs" aria-label="Views">
          {views.map((tab, i) => (
            <a
              key={tab}
              class={`tab-${tab}`}
              href={link("sessions", name, { view: i === 0 ? "" : tab })}
              aria-current={tab === view ? "page" : undefined}
              aria-keyshortcuts={String(i + 1)}
            >
              {capital(tab)}
            </a>
          ))}
        </nav>
        {view === "files" && <Files session={name} />}
        {view === "changes" && <Changes session={name} />}
        {view !== "files" && view !== "changes" && (
          <Notebook
            key={`${session.id} ${view}`}
            session={session}
            why={why.data}
            holds={holds.data ?? noHolds}
            conversation={view === "conversation"}
            onFork={setFork}
            onNews={onNews}
          />
        )}
        <Details session={session} why={why.data} />
      </div>
      {fork && <Fork session={name} at={fork} onClose={() => setFork(undefined)} />}
      {ending === "cancel" && <Cancel session={name} onClose={closeEnding} />}
      {ending === "remove" && <Remove session={name} onClose={closeEnding} />}
    </>
  );
}

/** A folder comes with a message ahead of the first cell, so the first few events tell. */
function useHasFolder({ session, id, spend }: Session): boolean {
  const url =
    id && spend.requests > 0 ? route(["sessions", session, "transcript"], { after: 0, limit: 10 }) : undefined;
  return useGet<Partial<UserMessage>[]>(url).data?.some((event) => event.folder) ?? false;
}
