// The console: its navigation, its banners, and the screen that the address names.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { getPage, route } from "./api/client";
import { useGet, useResource } from "./api/resource";
import type { Info } from "./api/shapes";
import { Engine } from "./app/engine";
import { Shortcuts, useKeys } from "./app/keys";
import { link, type Place, temporalLink, usePlace } from "./app/links";
import { ScreenHeader, TemporalLink } from "./app/screen";
import { BatchScreen } from "./screens/batch";
import { BatchesScreen } from "./screens/batches";
import { InboxScreen } from "./screens/inbox";
import { SchedulesScreen } from "./screens/schedules";
import { SessionsScreen } from "./screens/sessions";
import { SessionScreen } from "./session/screen";
import { Button, ThemeChoice } from "./ui/controls";
import { capital } from "./ui/format";
import { Icon, type IconName, Logo } from "./ui/icons";
import { LostConnection, mount } from "./ui/page";
import { Contained, Empty } from "./ui/states";
import { Text } from "./ui/text";

const screens: [string, IconName][] = [
  ["sessions", "speech"],
  ["inbox", "inbox"],
  ["schedules", "clock"],
  ["batches", "batches"],
];

async function countHolds(signal: AbortSignal): Promise<string> {
  const { items, next } = await getPage(route(["held"], { limit: 99 }), signal);
  return items.length === 0 ? "" : `${items.length}${next ? "+" : ""}`;
}

function Console() {
  const place = usePlace();
  const info = useGet<Info>(route(["info"]), { every: 3000 }).data;
  const waiting = useResource("waiting", countHolds, { every: 3000 });
  const engine = useMemo(() => ({ info, recount: waiting.reload }), [info, waiting.reload]);
  const [helping, setHelping] = useState(false);
  useKeys();

  // The inbox keeps its list, and the focus in it, from one hold to the next.
  const screenKey = place.screen === "inbox" ? place.screen : link(place.screen, place.name);
  const main = useRef<HTMLElement>(null);
  // biome-ignore lint/correctness/useExhaustiveDependencies: a new screen takes the focus, as a new page would.
  useLayoutEffect(() => main.current?.focus(), [screenKey]); // Any later, it could take it from a field in use.

  return (
    <Engine.Provider value={engine}>
      <div class="shell">
        <nav class="sidebar" aria-label="Console">
          <a class="brand" href={link("sessions")}>
            <Logo /> <span>dormouse</span>
          </a>
          {screens.map(([screen, icon]) => (
            <a
              key={screen}
              class="destination"
              href={link(screen)}
              aria-current={screen === place.screen ? "page" : undefined}
            >
              <Icon name={icon} />
              <span>{capital(screen)}</span>
              {screen === "inbox" && waiting.data && <span class="count">{waiting.data}</span>}
            </a>
          ))}
          <div class="sidebar-end">
            <TemporalLink href={temporalLink(info, "workflows")}>Temporal Web UI</TemporalLink>
            <Button kind="quiet" icon="keyboard" shortcut="?" onClick={() => setHelping(true)}>
              Shortcuts
            </Button>
            <div class="buttons">
              <ThemeChoice />
              <span class="version" title={info?.version}>
                {info?.version}
              </span>
            </div>
          </div>
        </nav>
        <main ref={main} tabIndex={-1}>
          <LostConnection />
          {info?.config_error && (
            <p class="banner" role="alert">
              <Icon name="alert" />
              <span>
                <strong>The config file has a fault, so the last good one is still in use.</strong>{" "}
                <Text>{info.config_error}</Text>
              </span>
            </p>
          )}
          <Contained key={screenKey}>
            <Screen {...place} />
          </Contained>
        </main>
      </div>
      {helping && <Shortcuts onClose={() => setHelping(false)} />}
    </Engine.Provider>
  );
}

function Screen({ screen, name, query }: Place) {
  switch (screen) {
    case "sessions":
      return name ? <SessionScreen name={name} view={query.get("view") ?? ""} /> : <SessionsScreen query={query} />;
    case "inbox":
      return <InboxScreen id={name} />;
    case "schedules":
      return <SchedulesScreen />;
    case "batches":
      return name ? <BatchScreen id={name} status={query.get("status") ?? ""} /> : <BatchesScreen />;
  }
  return (
    <>
      <ScreenHeader title="Not found" />
      <Empty icon="search" title="There is no such page">
        <a class="button" href={link("sessions")}>
          See the sessions
        </a>
      </Empty>
    </>
  );
}

mount(<Console />);
