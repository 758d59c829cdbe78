import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { codeOf, indent, parseKeeping } from "./json";

test("indenting changes no value", () => {
  const property = fc.property(fc.json({ stringUnit: "binary" }), (text) => {
    assert.equal(indent(text), JSON.stringify(JSON.parse(text), null, 2));
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("arguments keep their digits, their order and every key", () => {
  const args = '{"b":1.10,"2":9007199254740993,"__proto__":1e400,"b":"\\u003c"}';
  const holds = parseKeeping(`[{"id":1},{"call":{"arguments":${args}}}]`, ["call.arguments"]);
  assert.deepEqual(holds, [{ id: 1 }, { call: { arguments: args } }]);
  assert.equal(indent(args), '{\n  "b": 1.10,\n  "2": 9007199254740993,\n  "__proto__": 1e400,\n  "b": "<"\n}');
});

test("code is read from arguments that are still streaming in", () => {
  assert.equal(codeOf('{"code": "x = 1\\nprint('), "x = 1\nprint(");
  assert.equal(codeOf('{"co'), undefined);
  assert.equal(codeOf(""), undefined);
});
