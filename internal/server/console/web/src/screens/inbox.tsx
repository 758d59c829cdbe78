// What waits for a person. The hold that is open changes only when the person picks another: one that came or went
// must never put a different hold under the Approve button.

import { useContext, useEffect } from "preact/hooks";
import { hasStatus, route } from "../api/client";
import { useGet, usePaged } from "../api/resource";
import type { Hold, Speech, UserMessage } from "../api/shapes";
import { Engine } from "../app/engine";
import { link, replace } from "../app/links";
import { ScreenHeader, SessionLink } from "../app/screen";
import { callName, HoldCard } from "../holds/card";
import { rawInHolds } from "../holds/decide";
import { isWritten, MessageView, SpeechView } from "../session/messages";
import { Pager } from "../ui/controls";
import { Icon } from "../ui/icons";
import { Empty, Loaded } from "../ui/states";
import { ContextTags } from "../ui/status";
import { Relative, Text } from "../ui/text";

export function InboxScreen({ id }: { id: string }) {
  const list = usePaged<Hold>(["held"], {}, { every: 2000, raw: rawInHolds });
  const { recount } = useContext(Engine);
  const next = list.data?.find((hold) => hold.id !== id)?.id;
  useEffect(() => {
    if (!id && next && matchMedia("(width > 900px)").matches) replace(link("inbox", next));
  }, [id, next]);

  const onDecided = () => {
    list.reload();
    recount();
  };
  return (
    <>
      <ScreenHeader title="Inbox" />
      <div class={`inbox ${id ? "reading" : ""}`}>
        <nav class="scroller inbox-list" aria-label="Holds that wait">
          <Loaded resource={list}>
            {(holds) =>
              holds.length === 0 ? (
                <Empty icon="inbox" title="Nothing waits for you">
                  <p>A message that is held for review, or a call that needs approval, comes here.</p>
                </Empty>
              ) : (
                holds.map((hold) => <InboxRow key={hold.id} hold={hold} current={hold.id === id} />)
              )
            }
          </Loaded>
          <Pager list={list} />
        </nav>
        {id && <Reading key={id} id={id} next={next} onDecided={onDecided} />}
      </div>
    </>
  );
}

function InboxRow({ hold, current }: { hold: Hold; current: boolean }) {
  return (
    <a class="inbox-row" data-row="opens" href={link("inbox", hold.id)} aria-current={current || undefined}>
      <Icon name={hold.call ? "call" : "speech"} />
      <strong class="one-line">
        <Text>{hold.session}</Text>
      </strong>
      <Relative at={hold.created_at} />
      <span class={`two-lines muted ${hold.call ? "mono" : ""}`}>
        <Text>{hold.call ? callName(hold.call) : (hold.text ?? "").slice(0, 200)}</Text>
      </span>
      <span class="one-line">
        <ContextTags context={hold.context} />
      </span>
    </a>
  );
}

function Reading({ id, next, onDecided }: { id: string; next?: string; onDecided(): void }) {
  const hold = useGet<Hold>(route(["held", id]), { every: 2000, raw: rawInHolds });
  return (
    <div class="scroller">
      <div class="column reading-pane">
        <a class="crumb" href={link("inbox")}>
          <Icon name="back" />
          All holds
        </a>
        {hasStatus(hold.error, 404) ? (
          <Empty icon="inbox" title="There is no such hold">
            <p>Its session may have been removed.</p>
          </Empty>
        ) : (
          <Loaded steady resource={hold}>
            {(read) => (
              <>
                <HoldCard
                  hold={read}
                  session={<SessionLink name={read.session} />}
                  onDecided={() => {
                    hold.reload();
                    onDecided();
                  }}
                />
                {read.verdict && next && (
                  <div class="buttons end">
                    <a class="button" href={link("inbox", next)}>
                      Next hold
                    </a>
                  </div>
                )}
                <Lately session={read.session} />
              </>
            )}
          </Loaded>
        )}
      </div>
    </div>
  );
}

/** The end of the conversation, since a reply can only be judged beside what it answers. */
function Lately({ session }: { session: string }) {
  const url = route(["sessions", session, "transcript"], { tail: true, limit: 12, types: "user_message,speech" });
  const events = useGet<(UserMessage | Speech)[]>(url, { every: 5000 }).data ?? [];
  const shown = events.filter((event) => event.type === "speech" || isWritten(event)).slice(-4);
  if (shown.length === 0) return null;
  return (
    <section class="lately">
      <h2>The latest of the conversation</h2>
      {shown.map((event) =>
        event.type === "speech" ? (
          <SpeechView key={event.id} session={session} speech={event} />
        ) : (
          <MessageView key={event.id} session={session} message={event} />
        ),
      )}
    </section>
  );
}
