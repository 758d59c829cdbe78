// What there is to know of a session beside its transcript.

import { useContext } from "preact/hooks";
import { route } from "../api/client";
import { useGet } from "../api/resource";
import type { Allowance, Session, Why } from "../api/shapes";
import { Engine } from "../app/engine";
import { link, temporalLink } from "../app/links";
import { SessionLink, TemporalLink } from "../app/screen";
import { Fact } from "../ui/controls";
import { budget, compact, dollars, duration, number, tokensOf } from "../ui/format";
import { ContextTags } from "../ui/status";
import { Relative, Sentence, Text } from "../ui/text";
import { SessionBadge, WhyLine, waitOf } from "./why";

const mostChildren = 20;

export function Details({ session, why }: { session: Session; why?: Why }) {
  const { info } = useContext(Engine);
  const { session: name, spend, usage, run_id: run } = session;
  const children =
    useGet<Session[]>(route(["sessions"], { parent: name, limit: mostChildren }), { every: 5000 }).data ?? [];
  // A fork has no workflow until its first turn.
  const timeline = run && !run.startsWith("fork:") ? temporalLink(info, "workflows", name, run, "timeline") : undefined;
  return (
    <aside class="details" aria-label="Details">
      {why && (
        <section>
          <h2>Why</h2>
          <p class={`why ${waitOf(why).tone}`}>
            <WhyLine why={why} />
          </p>
          <details class="why" open={waitOf(why).tone === "bad"}>
            <summary>What moves it</summary>
            <Sentence>{why.text}</Sentence>
          </details>
        </section>
      )}
      <section>
        <h2>Spend</h2>
        <p class="figure">
          {spend.usd ? dollars(spend.usd) : compact(spend.tokens)}{" "}
          <span>{spend.usd ? `${compact(spend.tokens)} tokens` : "tokens"}</span>
        </p>
        {why?.budget && <Budget allowance={why.budget} />}
        <dl class="facts">
          <Fact name="Input">{number(usage.input_tokens)}</Fact>
          <Fact name="Output">{number(usage.output_tokens)}</Fact>
          {spend.children && <Fact name="Children">{number(tokensOf(spend.children))}</Fact>}
          <Fact name="Requests">
            {number(spend.requests)}
            {usage.unreported_requests > 0 && ` (${number(usage.unreported_requests)} with no count)`}
          </Fact>
        </dl>
      </section>
      <section>
        <h2>Session</h2>
        <dl class="facts">
          {Object.keys(session.context ?? {}).length > 0 && (
            <Fact name="For">
              <ContextTags context={session.context} />
            </Fact>
          )}
          <Fact name="Agent">
            <Text>{session.agent || "default"}</Text>
          </Fact>
          <Fact name="Model">
            <Text>{session.model || "–"}</Text>
          </Fact>
          {session.parent && (
            <Fact name="Parent">
              <SessionLink name={session.parent} />
            </Fact>
          )}
          {session.id && (
            <Fact name="Started">
              <Relative at={session.created_at} />
            </Fact>
          )}
        </dl>
        <TemporalLink href={timeline && `${timeline}?sort=ascending`}>History in Temporal</TemporalLink>
      </section>
      {children.length > 0 && (
        <section>
          <h2>Children</h2>
          <ul class="children">
            {children.map((child) => (
              <li key={child.session}>
                <a class="one-line" href={link("sessions", child.session)}>
                  <Text>{child.agent ? `${child.agent} · ${child.session}` : child.session}</Text>
                </a>
                <SessionBadge session={child} />
              </li>
            ))}
          </ul>
          {children.length === mostChildren && <a href={link("sessions", undefined, { parent: name })}>See all</a>}
        </section>
      )}
    </aside>
  );
}

function Budget({ allowance }: { allowance: Allowance }) {
  const { limit, spent_tokens: tokens, spent_usd: usd, renews_at: renewsAt } = allowance;
  const used = Math.max(limit.usd ? usd / limit.usd : 0, limit.tokens ? tokens / limit.tokens : 0);

  return (
    <div class="budget">
      <div class="bar" aria-hidden="true">
        <span class={used >= 1 ? "bad" : "plain"} style={{ width: `${Math.min(used, 1) * 100}%` }} />
      </div>
      <p class="hint">
        {Math.floor(used * 100)}% of {budget(limit)} {limit.per ? `per ${duration(limit.per)}` : "for this turn"}
        {renewsAt && (
          <>
            , renews <Relative at={renewsAt} />
          </>
        )}
      </p>
    </div>
  );
}
