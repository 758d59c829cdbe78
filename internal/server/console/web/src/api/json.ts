// JSON for people to read. JSON.parse rounds numbers past 2^53, reorders keys that look like numbers and drops repeated
// ones, so what a person approves is shown from its source text.

import { findNodeAtLocation, type Node, type ParseError, parse, parseTree } from "jsonc-parser";
import type { RawJson } from "./shapes";

export type { Node };

/** Returns the syntax tree of text, or undefined if text is not JSON. */
export function treeOf(text: string): Node | undefined {
  const errors: ParseError[] = [];
  try {
    const tree = parseTree(text, errors, { disallowComments: true });
    return errors.length === 0 ? tree : undefined;
  } catch {
    return undefined; // It nests deeper than the stack does.
  }
}

export const sourceOf = (text: string, node: Node) => text.slice(node.offset, node.offset + node.length);

/** Returns an object's keys and values, in the order in which they were written. */
export function membersOf(object: Node): [string, Node][] {
  return (object.children ?? []).flatMap(({ children: [key, value] = [] }) =>
    key && value ? [[key.value, value]] : [],
  );
}

/** Parses an object or a list of them, but leaves each one's values at the dotted paths as [RawJson]. */
export function parseKeeping<T>(text: string, paths: readonly string[]): T {
  const value = JSON.parse(text);
  if (paths.length === 0) return value;
  const tree = parseTree(text);
  const [objects, nodes] = Array.isArray(value) ? [value, tree?.children ?? []] : [[value], [tree]];
  nodes.forEach((object, i) => {
    for (const path of paths) {
      const keys = path.split(".");
      const node = object && findNodeAtLocation(object, keys);
      const last = keys.pop() ?? "";
      if (node) keys.reduce((inner, key) => inner[key], objects[i])[last] = sourceOf(text, node);
    }
  });
  return value;
}

/** Lays JSON out on indented lines, with no needless escapes. Text that is not JSON stays as it is. */
export function indent(text: RawJson): string {
  const write = (node: Node, margin: string): string => {
    const inner = `${margin}  `;
    const block = (open: string, lines: string[], close: string) =>
      lines.length === 0 ? open + close : `${open}\n${inner}${lines.join(`,\n${inner}`)}\n${margin}${close}`;
    switch (node.type) {
      case "object": {
        const members = membersOf(node).map(([key, value]) => `${JSON.stringify(key)}: ${write(value, inner)}`);
        return block("{", members, "}");
      }
      case "array": {
        const items = (node.children ?? []).map((item) => write(item, inner));
        return block("[", items, "]");
      }
      case "string":
        return JSON.stringify(node.value);
      default:
        return sourceOf(text, node);
    }
  };
  const tree = treeOf(text);
  return tree ? write(tree, "") : text;
}

/** Returns the code in a tool call's arguments, which may still be streaming in. */
export function codeOf(args: string): string | undefined {
  const code: unknown = parse(args)?.code;
  return typeof code === "string" ? code : undefined;
}
