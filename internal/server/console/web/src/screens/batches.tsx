import { usePaged } from "../api/resource";
import type { Batch, Tally } from "../api/shapes";
import { link } from "../app/links";
import { ScreenHeader } from "../app/screen";
import { Pager } from "../ui/controls";
import { compact, dollars, number, tokensOf } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { StatusBadge } from "../ui/status";
import { Relative, Text } from "../ui/text";

export function BatchesScreen() {
  const list = usePaged<Batch>(["batches"], {}, { every: 2000 });
  return (
    <>
      <ScreenHeader title="Batches" />
      <div class="scroller">
        <Loaded resource={list}>
          {(batches) =>
            batches.length === 0 ? (
              <Empty icon="batches" title="No batches yet">
                <p>
                  A batch runs a chain once for each row of a file. Start one with{" "}
                  <code>dormouse chain run CHAIN --each FILE</code>, and follow it here.
                </p>
              </Empty>
            ) : (
              <table class="table cards batches">
                <thead>
                  <tr>
                    <th>Batch</th>
                    <th>Status</th>
                    <th>Progress</th>
                    <th class="number">Tokens</th>
                    <th class="number">Cost</th>
                    <th class="number">Started</th>
                  </tr>
                </thead>
                <tbody>
                  {batches.map((batch) => (
                    <BatchRow key={batch.id} batch={batch} />
                  ))}
                </tbody>
              </table>
            )
          }
        </Loaded>
        <Pager list={list} />
      </div>
    </>
  );
}

function BatchRow({ batch: { id, name, status, tally, created_at: createdAt } }: { batch: Batch }) {
  return (
    <tr>
      <td class="lead">
        <a class="row-link one-line" data-row href={link("batches", id)}>
          <Text>{id}</Text>
        </a>
        <div class="one-line hint">
          <Text>{name}</Text>
        </div>
      </td>
      <td class="state">
        <StatusBadge status={status} />
      </td>
      <td class="whole">
        <Progress tally={tally} />
      </td>
      <td class="number" data-unit="tokens">
        {compact(tokensOf(tally.usage))}
      </td>
      <td class={`number ${tally.usage.usd ? "" : "absent"}`}>{dollars(tally.usage.usd)}</td>
      <td class="number muted">
        <Relative at={createdAt} />
      </td>
    </tr>
  );
}

export function Progress({ tally: { rows, completed, failed, cancelled, running } }: { tally: Tally }) {
  const parts = { good: completed, bad: failed, plain: cancelled, busy: running };
  return (
    <div class="progress">
      <div class="bar" aria-hidden="true">
        {Object.entries(parts).map(
          ([tone, n]) => n > 0 && <span key={tone} class={tone} style={{ width: `${(100 * n) / rows}%` }} />,
        )}
      </div>
      <p class="hint">
        {number(completed)} of {number(rows)} completed
        {failed > 0 && <span class="failure"> · {number(failed)} failed</span>}
        {cancelled > 0 && ` · ${number(cancelled)} cancelled`}
        {running > 0 && ` · ${number(running)} running`}
      </p>
    </div>
  );
}
