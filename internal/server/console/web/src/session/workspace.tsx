// A session's files, and what it has changed in the folder that it began as a copy of.

import { route } from "../api/client";
import { useGet, usePaged } from "../api/resource";
import type { Diff, StoredFile } from "../api/shapes";
import { Button, Pager } from "../ui/controls";
import { Download, FileName, fileRoute } from "../ui/files";
import { bytes, count } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { Relative, reveal, Text } from "../ui/text";

export function Files({ session }: { session: string }) {
  const list = usePaged<StoredFile>(["sessions", session, "files"], {}, { every: 3000 });
  return (
    <div class="scroller">
      <Loaded resource={list}>
        {(files) =>
          files.length === 0 ? (
            <Empty icon="file" title="No files yet">
              <p>Files that you attach to a message, and those that its cells write, are listed here.</p>
            </Empty>
          ) : (
            <table class="table files">
              <thead>
                <tr>
                  <th>File</th>
                  <th class="number">Size</th>
                  <th class="number">Changed</th>
                  <th>
                    <span class="for-readers">Download</span>
                  </th>
                </tr>
              </thead>
              <tbody>
                {files.map((file) => (
                  <FileRow key={file.path} file={file} url={fileRoute(["sessions", session], file.path)} />
                ))}
              </tbody>
            </table>
          )
        }
      </Loaded>
      <Pager list={list} />
    </div>
  );
}

function FileRow({ file, url }: { file: StoredFile; url: string }) {
  const regular = file.type === "file";
  return (
    <tr>
      <td>
        {regular ? (
          <FileName file={file} url={url} />
        ) : (
          <Text exact>{file.link ? `${file.path} → ${file.link}` : `${file.path}/`}</Text>
        )}
      </td>
      <td class="number muted">{regular && bytes(file.size ?? 0)}</td>
      <td class="number muted">{file.mod_time && <Relative at={file.mod_time} />}</td>
      <td class="action">{regular && <Download file={file} url={url} />}</td>
    </tr>
  );
}

const mostLines = 5000;

export function Changes({ session }: { session: string }) {
  const diff = useGet<Diff>(route(["sessions", session, "diff"]));
  return (
    <div class="scroller">
      <Loaded resource={diff}>
        {({ folder, patch, skipped, unknown }) => {
          const lines = patch.split("\n");
          const shown = lines.slice(0, mostLines).join("\n");
          return (
            <div class="column changes">
              <div class="buttons">
                <p class="muted">
                  Against <Text>{folder}</Text>, which only <code>dormouse apply</code> changes
                </p>
                <Button onClick={diff.reload}>Refresh</Button>
              </div>
              {skipped.length + unknown.length > 0 && (
                <p class="callout">
                  <span>
                    Not shown: <Text>{[...skipped, ...unknown].join(", ")}</Text>
                  </span>
                </p>
              )}
              {lines.length > mostLines && (
                <p class="callout">
                  <span>
                    These are its first {count(mostLines, "line")}. <code>dormouse diff</code> prints all of it.
                  </span>
                </p>
              )}
              {patch === "" && <Empty icon="file" title="Nothing has changed" />}
              {shown.split(/(?<=\n)(?=diff --git )/).map((part) => part && <Patch key={part} patch={part} />)}
            </div>
          );
        }}
      </Loaded>
    </div>
  );
}

const lineClasses: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

function Patch({ patch }: { patch: string }) {
  const [first = "", ...lines] = patch.replace(/\n$/, "").split(/\r?\n/);
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const header = firstHunk < 0 ? lines.slice(0, 3) : lines.slice(0, firstHunk);
  const facts = header.filter((line) => /^(new|old|deleted|rename|Binary|GIT binary) /.test(line));
  return (
    <section class="cell">
      <h2 class="patch-name">
        <Text exact>{first.replace(/^diff --git a\/(.*) b\/\1$/, "$1")}</Text>{" "}
        <span class="muted">{reveal(facts.join(", "))}</span>
      </h2>
      <pre class="patch">
        {(firstHunk < 0 ? [] : lines.slice(firstHunk)).map((line, i) => (
          // biome-ignore lint/suspicious/noArrayIndexKey: a line has only its position.
          <div key={i} class={lineClasses[line.charAt(0)]}>
            {reveal(line || " ", true)}
          </div>
        ))}
      </pre>
    </section>
  );
}
