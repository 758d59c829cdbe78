// Files that a cell or a person wrote. None is ever opened as a page: a picture goes in an <img>, and all else is text.

import { useState } from "preact/hooks";
import { getBytes, request, route, token } from "../api/client";
import { useAction, useResource } from "../api/resource";
import type { StoredFile } from "../api/shapes";
import { Button, Dialog } from "./controls";
import { bytes } from "./format";
import { Icon } from "./icons";
import { Empty, Loaded, Problem } from "./states";
import { reveal, Text } from "./text";
import { spellOut } from "./unseen";

const mostTextBytes = 256_000;
const mostPictureBytes = 20_000_000;

const pictureTypes = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
  ["svg", "image/svg+xml"],
]);

/** Returns the URL of a file, given the segments of what has it: a session, a speech or a hold. */
export const fileRoute = (owner: string[], path: string) => route([...owner, "files", ...path.split("/")]);

const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);

interface FileProps {
  file: StoredFile;
  url: string;
  exact?: boolean;
}

export function FileChips({ files = [], owner, exact }: { files?: StoredFile[]; owner: string[]; exact?: boolean }) {
  if (files.length === 0) return null;
  return (
    <ul class="chips" aria-label="Files">
      {files.map((file) => (
        <li class="chip" key={file.path}>
          <FileName file={file} url={fileRoute(owner, file.path)} exact={exact} />
          <span class="muted">{bytes(file.size ?? 0)}</span>
          <Download file={file} url={fileRoute(owner, file.path)} />
        </li>
      ))}
    </ul>
  );
}

/** A file's name, which opens its preview. */
export function FileName({ file, url, exact }: FileProps) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button type="button" class="file-name" data-row onClick={() => setOpen(true)}>
        <Icon name="file" />
        <Text exact>{file.path}</Text>
      </button>
      {open && (
        <Dialog wide title={spellOut(file.path)} onClose={() => setOpen(false)}>
          <div class="buttons">
            <span class="muted">{bytes(file.size ?? 0)}</span>
            <Download file={file} url={url} />
          </div>
          <Preview file={file} url={url} exact={exact} />
        </Dialog>
      )}
    </>
  );
}

export function Download({ file, url }: FileProps) {
  const action = useAction();
  const label = `Download ${spellOut(file.path)}`;
  if (!token.value) {
    return (
      <a class="button quiet square" href={url} download={baseName(file.path)} aria-label={label} title={label}>
        <Icon name="download" />
      </a>
    );
  }
  // A link cannot carry a token, so the page fetches the file and hands it over.
  const save = async () => {
    const content = new Blob([await (await request(url, {})).blob()], { type: "application/octet-stream" });
    const link = Object.assign(document.createElement("a"), {
      href: URL.createObjectURL(content),
      download: baseName(file.path),
    });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  };
  return (
    <>
      <Button kind="quiet" icon="download" label={label} busy={action.busy} onClick={() => action.run(save)} />
      <Problem error={action.error} />
    </>
  );
}

type Content = { picture?: string; text?: string; cut?: boolean };

async function readContent({ file, url }: FileProps, signal: AbortSignal): Promise<Content> {
  const type = pictureTypes.get(file.path.split(".").at(-1)?.toLowerCase() ?? "");
  const { bytes: content, cut } = await getBytes(url, type ? mostPictureBytes : mostTextBytes, signal);
  if (type) return cut ? {} : { picture: await dataURL(new Blob([content], { type })) };
  const text = await content.text();
  return text.includes("\0") || text.startsWith("%PDF-") ? {} : { text, cut };
}

/** Unlike a blob's URL, a data URL is of no origin. So an SVG that is opened in a tab of its own is still not our page. */
function dataURL(blob: Blob): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

function Preview(props: FileProps) {
  const content = useResource(props.url, (signal) => readContent(props, signal));
  const [broken, setBroken] = useState(false);
  return (
    <Loaded resource={content}>
      {({ picture, text, cut }) => {
        if (picture && !broken) {
          return <img class="picture" src={picture} alt={spellOut(props.file.path)} onError={() => setBroken(true)} />;
        }
        if (!text) {
          return (
            <Empty icon="file" title={text === "" ? "This file is empty" : "No preview"}>
              {text === undefined && (
                <p>It is not text, or a picture of up to {bytes(mostPictureBytes)}. Download it to see it.</p>
              )}
            </Empty>
          );
        }
        return (
          <>
            {cut && <p class="callout">These are its first {bytes(mostTextBytes)}. Download it to see the rest.</p>}
            <pre class="output preview">{reveal(text, props.exact)}</pre>
          </>
        );
      }}
    </Loaded>
  );
}
