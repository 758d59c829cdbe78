// The conversation: what people wrote to the agent, and its speech.

import type { ComponentChildren } from "preact";
import type { Speech, UserMessage } from "../api/shapes";
import { FileChips } from "../ui/files";
import { count } from "../ui/format";
import { Logo } from "../ui/icons";
import { Badge } from "../ui/status";
import { Clock, Folded, Prose, Text } from "../ui/text";
import { Pictures } from "./step";

const senders: Partial<Record<UserMessage["source"], string>> = {
  prompt: "Prompt",
  signal: "Wake",
  schedule: "Schedule",
};

/** Whether someone wrote the message. The others are dormouse's own notes to the model. */
export const isWritten = (message: UserMessage) => message.source in senders;

function Body({ text }: { text: string }) {
  if (!text) return null;
  return (
    <Folded text={text} lines={40}>
      {(shown) => <Prose>{shown}</Prose>}
    </Folded>
  );
}

export function Incoming({ meta, children }: { meta: ComponentChildren; children: ComponentChildren }) {
  return (
    <div class="incoming">
      <header class="meta">{meta}</header>
      <div class="bubble">{children}</div>
    </div>
  );
}

export function MessageView({ session, message }: { session: string; message: UserMessage }) {
  const { text, folder, files, attachments } = message;
  return (
    <Incoming
      meta={
        <>
          <h2>{senders[message.source]}</h2>
          <Clock at={message.at} />
        </>
      }
    >
      <Body text={text} />
      {!text && !files && <p class="muted">No text</p>}
      <Pictures session={session} attachments={attachments} />
      <FileChips files={files} owner={["sessions", session]} />
      {folder && (
        <p class="hint">
          With a copy of <Text>{folder.path}</Text>, {count(folder.files, "file")}
        </p>
      )}
    </Incoming>
  );
}

/** Speech that did not go out is set apart, so that nobody takes it for something that a person has read. */
export function SpeechView({ session, speech }: { session: string; speech: Speech }) {
  const { status, by, reason } = speech;
  return (
    <div class={`speech ${status === "confirmed" ? "" : "unsent"}`}>
      <header class="meta">
        <Logo />
        <h2>{{ confirmed: "Said", held: "Held for review", rejected: "Not sent" }[status]}</h2>
        <Clock at={speech.at} />
        {(by || status === "rejected") && (
          <Badge tone={status === "rejected" ? "bad" : "good"}>
            <span>
              {status === "rejected" ? "Rejected" : "Approved"} {by && "by"} <Text>{by ?? ""}</Text>
            </span>
          </Badge>
        )}
      </header>
      <Body text={speech.text} />
      <FileChips files={speech.files} owner={["sessions", session, "speech", speech.id]} />
      {status !== "confirmed" && reason && (
        <p class="hint">
          Reason: <Text>{reason}</Text>
        </p>
      )}
    </div>
  );
}

export function DraftView({ text }: { text: string }) {
  return (
    <div class="speech unsent">
      <header class="meta">
        <Logo />
        <h2>Draft</h2>
        <span>Not sent yet</span>
      </header>
      <Prose>{text}</Prose>
    </div>
  );
}
