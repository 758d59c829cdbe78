import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { countUnseen, spellOut, splitUnseen } from "./unseen";

const disguises = [..."\u202E\u202C\u2066\u2069\u200B\u2060\uFEFF\u3164\u2028\u2800\u001B\u0000\u{E0041}\u{E0100}"];
const ordinary = ["a", "7", " ", "\n", "\r\n", "\t", "é", "日", "ש", "❤️", "👩🏽‍💻", "#️⃣"];

test("every disguise is marked wherever it stands, and nothing else is", () => {
  const property = fc.property(fc.array(fc.constantFrom(...disguises, ...ordinary)), fc.boolean(), (parts, exact) => {
    const marked = splitUnseen(parts.join(""), exact).filter((piece) => typeof piece === "number");
    assert.deepEqual(
      marked,
      parts.filter((part) => disguises.includes(part)).map((part) => part.codePointAt(0)),
    );
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("the pieces add up to the text", () => {
  const property = fc.property(fc.string({ unit: "binary" }), fc.boolean(), (text, exact) => {
    const pieces = splitUnseen(text, exact).map((piece) =>
      typeof piece === "number" ? String.fromCodePoint(piece) : piece,
    );
    assert.equal(pieces.join(""), text);
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test("typography is marked only in what a person approves", () => {
  for (const text of ["می\u200Cخواهم", "1\u00A0000", "soft\u00ADware", "pay\u200F 10"]) {
    assert.equal(spellOut(text), text);
    assert.equal(countUnseen(text), 1);
  }
});
