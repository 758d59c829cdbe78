import { useContext, useState } from "preact/hooks";
import { hasStatus, post, remove, route } from "../api/client";
import { membersOf, sourceOf, treeOf } from "../api/json";
import { useGet, usePaged } from "../api/resource";
import { type Batch, isOpen, type RawJson, type Row } from "../api/shapes";
import { Engine } from "../app/engine";
import { go, link, replace, temporalLink } from "../app/links";
import { ScreenHeader, TemporalLink } from "../app/screen";
import { Button, Choice, Dialog, Fact, FormDialog, Pager } from "../ui/controls";
import { budget, compact, dollars, number, tokensOf } from "../ui/format";
import { Json } from "../ui/json";
import { Empty, Loaded } from "../ui/states";
import { ContextTags, StatusBadge } from "../ui/status";
import { Prose, Relative, Sentence, Text } from "../ui/text";
import { Progress } from "./batches";

export function BatchScreen({ id, status }: { id: string; status: string }) {
  const batch = useGet<Batch>(route(["batches", id]), { every: 2000 });
  const { info } = useContext(Engine);
  const [ending, setEnding] = useState<"cancel" | "remove">();
  const close = () => setEnding(undefined);
  const gone = hasStatus(batch.error, 404);
  const shown = gone ? undefined : batch.data;
  return (
    <>
      <ScreenHeader
        title={id}
        parent={{ label: "Batches", href: link("batches") }}
        badge={shown && <StatusBadge status={shown.status} />}
      >
        {shown && <TemporalLink href={temporalLink(info, "workflows", id)}>History</TemporalLink>}
        {shown && isOpen(shown.status) && (
          <Button icon="stop" label="Cancel this batch" onClick={() => setEnding("cancel")}>
            Cancel
          </Button>
        )}
        {shown && <Button icon="trash" label="Remove this batch" onClick={() => setEnding("remove")} />}
      </ScreenHeader>
      <div class="scroller">
        {gone ? (
          <Empty icon="search" title="There is no such batch">
            <p>It may have been removed.</p>
          </Empty>
        ) : (
          <Loaded resource={batch}>
            {(read) => (
              <>
                <Summary batch={read} />
                <Rows batch={read} status={status} />
              </>
            )}
          </Loaded>
        )}
      </div>
      {ending === "cancel" && (
        <FormDialog
          title="Cancel this batch?"
          verb="Cancel the batch"
          danger
          onClose={close}
          onSubmit={() => post(route(["batches", id, "cancel"])).then(batch.reload)}
        >
          <p class="muted">The rows that have completed are kept.</p>
        </FormDialog>
      )}
      {ending === "remove" && (
        <FormDialog
          title="Remove this batch?"
          verb="Remove for good"
          danger
          onClose={close}
          onSubmit={() => remove(route(["batches", id])).then(() => go(link("batches")))}
        >
          <p class="muted">This deletes its rows and their results. It cannot be undone.</p>
        </FormDialog>
      )}
    </>
  );
}

function Summary({ batch }: { batch: Batch }) {
  const { name, tally, reason, limit, context, created_at: createdAt } = batch;
  return (
    <section class="summary" aria-label="Summary">
      <dl class="figures">
        <Fact name="Rows">{number(tally.rows)}</Fact>
        {limit && <Fact name="A trial of">{number(limit)}</Fact>}
        <Fact name="Failed">{number(tally.failed)}</Fact>
        <Fact name="Tokens">{compact(tokensOf(tally.usage))}</Fact>
        <Fact name="Cost">{dollars(tally.usage.usd)}</Fact>
        {batch.budget && <Fact name="Budget">{budget(batch.budget)}</Fact>}
        <Fact name="Started">
          <Relative at={createdAt} />
        </Fact>
        <Fact name="Chain">
          <Text>{name}</Text>
        </Fact>
      </dl>
      {context && (
        <p>
          <ContextTags context={context} />
        </p>
      )}
      <Progress tally={tally} />
      {reason && (
        <p class="callout">
          <span>
            <Sentence>{reason}</Sentence>
          </span>
        </p>
      )}
    </section>
  );
}

const rawInRows = ["id", "vars", "output"];

function Rows({ batch, status }: { batch: Batch; status: string }) {
  const list = usePaged<Row>(
    ["batches", batch.id, "rows"],
    { status },
    { every: isOpen(batch.status) ? 2000 : 10_000, raw: rawInRows },
  );
  const [open, setOpen] = useState<Row>();
  return (
    <>
      <div class="toolbar">
        <Choice
          label="Rows to show"
          value={status}
          onChange={(picked) => replace(link("batches", batch.id, { status: picked }))}
          options={[
            { value: "", label: "All rows" },
            { value: "failed", label: "Failed" },
            { value: "running", label: "Running" },
            { value: "completed", label: "Completed" },
          ]}
        />
      </div>
      <Loaded resource={list}>
        {(rows) =>
          rows.length === 0 ? (
            <Empty icon="batches" title={`No ${status} rows`} />
          ) : (
            <table class="table cards rows">
              <thead>
                <tr>
                  <th>Row</th>
                  <th>Status</th>
                  <th>Input</th>
                  <th>Output or error</th>
                </tr>
              </thead>
              <tbody>
                {rows.map((row) => (
                  <tr key={row.row}>
                    <td class="lead">
                      <button type="button" class="row-link" data-row onClick={() => setOpen(row)}>
                        Row {number(row.row)}
                      </button>
                      {gist(row.id) !== String(row.row) && (
                        <div class="one-line hint">
                          <Text>{gist(row.id)}</Text>
                        </div>
                      )}
                    </td>
                    <td class="state">
                      <StatusBadge status={row.status} />
                    </td>
                    <td class="whole muted">
                      <div class="two-lines">
                        <Text>{gist(row.vars)}</Text>
                      </div>
                    </td>
                    <td class={`whole ${row.error ? "failure" : ""}`}>
                      <div class="two-lines">
                        <Text>{row.error?.slice(0, gistLength) || gist(row.output)}</Text>
                      </div>
                    </td>
                  </tr>
                ))}
              </tbody>
            </table>
          )
        }
      </Loaded>
      <Pager list={list} />
      {open && <RowDialog row={open} onClose={() => setOpen(undefined)} />}
    </>
  );
}

const gistLength = 300;

/** Returns the start of a value, without JSON's quotes and braces. */
function gist(json: RawJson = "null"): string {
  const tree = treeOf(json);
  if (!tree || tree.type === "null") return "";
  const plain = (node: typeof tree): string => (node.type === "string" ? node.value : sourceOf(json, node));
  const parts =
    tree.type === "object" ? membersOf(tree).map(([key, value]) => `${key}: ${plain(value)}`) : [plain(tree)];
  return parts.join(" · ").slice(0, gistLength);
}

function RowDialog({ row, onClose }: { row: Row; onClose(): void }) {
  return (
    <Dialog wide title={`Row ${number(row.row)}`} onClose={onClose}>
      <div class="buttons">
        <StatusBadge status={row.status} />
        {row.usage && (
          <span class="muted">
            {number(tokensOf(row.usage))} tokens {!!row.usage.usd && `· ${dollars(row.usage.usd)}`}
          </span>
        )}
      </div>
      {row.error && (
        <div class="callout bad">
          <Prose>{row.error}</Prose>
        </div>
      )}
      <h3>Input</h3>
      <div class="payload">
        <Json text={row.vars ?? "{}"} />
      </div>
      {row.output && row.output !== "null" && (
        <>
          <h3>Output</h3>
          <div class="payload">
            <Json text={row.output} />
          </div>
        </>
      )}
    </Dialog>
  );
}
