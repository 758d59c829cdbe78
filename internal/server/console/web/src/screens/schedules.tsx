import { useState } from "preact/hooks";
import { post, remove, route } from "../api/client";
import { usePaged } from "../api/resource";
import type { Schedule } from "../api/shapes";
import { link } from "../app/links";
import { ScreenHeader } from "../app/screen";
import { AgentField } from "../session/dialogs";
import { Button, Choice, Field, FormDialog, Pager } from "../ui/controls";
import { duration } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { Badge, StatusBadge } from "../ui/status";
import { Clock, Relative, Text } from "../ui/text";

export function SchedulesScreen() {
  const list = usePaged<Schedule>(["schedules"], {}, { every: 3000 });
  const [adding, setAdding] = useState(false);
  const [removing, setRemoving] = useState<Schedule>();
  const close = () => {
    setAdding(false);
    setRemoving(undefined);
    list.reload();
  };
  return (
    <>
      <ScreenHeader title="Schedules">
        <Button kind="primary" icon="plus" label="New schedule" shortcut="n" onClick={() => setAdding(true)}>
          New schedule
        </Button>
      </ScreenHeader>
      <div class="scroller">
        <Loaded resource={list}>
          {(schedules) =>
            schedules.length === 0 ? (
              <Empty icon="clock" title="No schedules yet">
                <p>A schedule wakes a session again and again, at an interval or by a cron line.</p>
                <Button onClick={() => setAdding(true)}>Add a schedule</Button>
              </Empty>
            ) : (
              <table class="table cards schedules">
                <thead>
                  <tr>
                    <th>Session and message</th>
                    <th>When</th>
                    <th>Next</th>
                    <th>Last turn</th>
                    <th>
                      <span class="for-readers">Remove</span>
                    </th>
                  </tr>
                </thead>
                <tbody>
                  {schedules.map((schedule) => (
                    <ScheduleRow key={schedule.id} schedule={schedule} onRemove={() => setRemoving(schedule)} />
                  ))}
                </tbody>
              </table>
            )
          }
        </Loaded>
        <Pager list={list} />
      </div>
      {adding && <NewSchedule onClose={close} />}
      {removing && (
        <FormDialog
          title="Remove this schedule?"
          verb="Remove"
          danger
          onClose={close}
          onSubmit={() => remove(route(["schedules", removing.id]))}
        >
          <p class="muted">
            It will no longer wake{" "}
            <strong>
              <Text>{removing.session}</Text>
            </strong>
            . The session stays.
          </p>
        </FormDialog>
      )}
    </>
  );
}

function ScheduleRow({ schedule, onRemove }: { schedule: Schedule; onRemove(): void }) {
  const { session, last_turn: last, every, cron, tz } = schedule;
  const next = schedule.paused ? undefined : schedule.next?.[0];
  return (
    <tr>
      <td class="lead">
        {last ? (
          <a class="row-link one-line" data-row href={link("sessions", session)}>
            <Text>{session}</Text>
          </a>
        ) : (
          <strong class="one-line">
            <Text>{session}</Text>
          </strong>
        )}
        <div class="two-lines hint">
          <Text>{schedule.text.slice(0, 300)}</Text>
        </div>
      </td>
      <td>
        {every ? `Every ${duration(every)}` : <code>{cron}</code>}
        {tz && <div class="hint">{tz}</div>}
      </td>
      <td>
        {schedule.paused && (
          <Badge tone="plain" icon="pause">
            Paused
          </Badge>
        )}
        {next && <Relative at={next} />}
        {next && (
          <div class="hint">
            <Clock at={next} />
          </div>
        )}
      </td>
      <td class="whole">
        {last ? <StatusBadge status={last.status} /> : <span class="muted">Has not run yet</span>}
        {last?.reason && (
          <div class="two-lines hint">
            <Text>{last.reason}</Text>
          </div>
        )}
      </td>
      <td class="action state">
        <Button kind="quiet" icon="trash" label={`Remove schedule ${schedule.id}`} onClick={onRemove} />
      </td>
    </tr>
  );
}

function NewSchedule({ onClose }: { onClose(): void }) {
  const [kind, setKind] = useState<"every" | "cron">("every");
  const add = (field: (name: string) => string) =>
    post(route(["schedules"]), {
      session: field("session").trim(),
      text: field("text"),
      turn_input: { agent: field("agent") },
      ...(kind === "every"
        ? { every: field("every").replaceAll(" ", "") }
        : { cron: field("cron"), tz: field("tz").trim() }),
    });
  return (
    <FormDialog title="New schedule" verb="Add" onSubmit={add} onClose={onClose}>
      <div class="pair">
        <Field label="Session" hint="It is made at the first firing, if need be.">
          <input name="session" required autocomplete="off" />
        </Field>
        <AgentField none="The session's own" />
      </div>
      <Field label="Message">
        <textarea name="text" rows={3} dir="auto" required />
      </Field>
      <Choice
        label="When"
        value={kind}
        onChange={(picked) => setKind(picked)}
        options={[
          { value: "every", label: "At an interval" },
          { value: "cron", label: "By a cron line" },
        ]}
      />
      {kind === "every" ? (
        <Field label="Every" hint="Such as 15m, 6h or 1d.">
          <input name="every" required defaultValue="1h" autocapitalize="off" />
        </Field>
      ) : (
        <div class="pair">
          <Field label="Cron line">
            <input name="cron" class="mono" required defaultValue="0 9 * * 1-5" autocapitalize="off" />
          </Field>
          <Field label="Time zone">
            <input name="tz" required defaultValue={new Intl.DateTimeFormat().resolvedOptions().timeZone} />
          </Field>
        </div>
      )}
    </FormDialog>
  );
}
