// A session's files, and what it has changed in the folder that it began as a copy of.

import { getBytes, route } from "../api/client";
import { usePaged, useResource } from "../api/resource";
import type { StoredFile } from "../api/shapes";
import { Button, Pager } from "../ui/controls";
import { Download, FileName, fileRoute } from "../ui/files";
import { bytes } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { Relative, reveal, Text } from "../ui/text";

/** The bit of Go's fs.FileMode that marks a folder. */
const folderBit = 2 ** 31;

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
  const regular = !file.link && file.mode < folderBit;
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

const mostDiffBytes = 500_000;

export function Changes({ session }: { session: string }) {
  const url = route(["sessions", session, "diff"]);
  const diff = useResource(url, async (signal) => {
    const { bytes: content, cut } = await getBytes(url, mostDiffBytes, signal);
    return { text: await content.text(), cut };
  });
  return (
    <div class="scroller">
      <div class="column changes">
        <div class="buttons end">
          <Button onClick={diff.reload}>Refresh</Button>
          <a class="button" href={url} download="changes.patch">
            Download the patch
          </a>
        </div>
        <Loaded resource={diff}>
          {({ text, cut }) => (
            <>
              {cut && (
                <p class="callout">These are its first {bytes(mostDiffBytes)}. Download the patch to see the rest.</p>
              )}
              {text === "" && <Empty icon="file" title="Nothing has changed" />}
              {text.split(/^(?=diff --git )/m).map((patch) => patch && <Patch key={patch} patch={patch} />)}
            </>
          )}
        </Loaded>
      </div>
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
