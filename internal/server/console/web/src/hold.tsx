// The page for one hold, which a webhook's link opens: /hold#id=ID&token=TOKEN. Opening it only reads.

import { hasStatus, route, token } from "./api/client";
import { useGet } from "./api/resource";
import type { Hold } from "./api/shapes";
import { HoldCard } from "./holds/card";
import { rawInHolds } from "./holds/decide";
import { useTitle } from "./ui/browser";
import { ThemeChoice } from "./ui/controls";
import { Logo } from "./ui/icons";
import { fragment, LostConnection, mount } from "./ui/page";
import { useShared } from "./ui/shared";
import { Contained, Empty, Loaded } from "./ui/states";
import { Text } from "./ui/text";

function HoldPage() {
  const link = useShared(fragment);
  const parameters = new URLSearchParams(link);
  token.set(parameters.get("token") ?? "");
  useTitle("Review");
  return (
    <div class="solo">
      <LostConnection />
      <header>
        <span class="brand">
          <Logo /> dormouse
        </span>
        <ThemeChoice />
      </header>
      <main>
        <h1 class="for-readers">Review what an agent would send</h1>
        <Contained key={link}>
          <LinkedHold id={parameters.get("id") ?? ""} />
        </Contained>
      </main>
    </div>
  );
}

function LinkedHold({ id }: { id: string }) {
  const hold = useGet<Hold>(id ? route(["held", id]) : undefined, { every: 2000, raw: rawInHolds });
  if (!id) {
    return (
      <Empty icon="alert" title="This link is not whole">
        <p>It may have been cut short when it was copied. Open it from the message that it came in.</p>
      </Empty>
    );
  }
  if (hasStatus(hold.error, 401, 403) && !hold.data?.verdict) {
    return (
      <Empty icon="clock" title="This link has expired, or is not valid">
        <p>Ask whoever sent it for a new one, or decide in the console's inbox.</p>
      </Empty>
    );
  }
  if (hasStatus(hold.error, 404)) {
    return (
      <Empty icon="inbox" title="There is no such hold">
        <p>Its session may have been removed.</p>
      </Empty>
    );
  }
  return (
    <Loaded steady resource={hold.data?.verdict ? { ...hold, error: undefined } : hold}>
      {(read) => (
        <HoldCard key={read.id} hold={read} session={<Text exact>{read.session}</Text>} onDecided={hold.reload} />
      )}
    </Loaded>
  );
}

mount(<HoldPage />);
