import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { type Excerpt, mostEvents, withEarlier, withLater, withLive } from "./excerpt";

const range = (first: number, last: number) =>
  Array.from({ length: Math.max(0, last - first + 1) }, (_, i) => ({ seq: first + i }));

test("an excerpt has no gap, stays bounded, and knows what lies beyond it", () => {
  const move = fc.tuple(
    fc.constantFrom("earlier", "later", "live", "live at the end"),
    fc.integer({ min: 1, max: 700 }),
  );
  const property = fc.property(
    fc.integer({ min: 1, max: 5000 }),
    fc.array(move, { maxLength: 40 }),
    (length, moves) => {
      let head = length;
      let excerpt: Excerpt<{ seq: number }> = { events: range(head, head), earlier: head > 1, later: false };
      const ends = () => [excerpt.events[0]?.seq ?? 0, excerpt.events.at(-1)?.seq ?? 0] as const;
      for (const [kind, size] of moves) {
        const [first, last] = ends();
        if (kind === "earlier") {
          excerpt = withEarlier(excerpt, range(Math.max(1, first - size), first - 1), first - size > 1);
        } else if (kind === "later") {
          excerpt = withLater(excerpt, range(last + 1, Math.min(head, last + size)), last + size < head);
        } else {
          // The first of these is one that it has been given before.
          excerpt = withLive(excerpt, range(head, head + size), kind === "live at the end");
          head += size;
          if (kind === "live") assert.equal(ends()[0], first, "what is being read was dropped");
        }
        assert.deepEqual(excerpt, { events: range(...ends()), earlier: ends()[0] > 1, later: ends()[1] < head });
        assert.ok(excerpt.events.length <= mostEvents);
      }
    },
  );
  fc.assert(property, { seed: 1 });
});
