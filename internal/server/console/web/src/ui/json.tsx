import { membersOf, type Node, sourceOf, treeOf } from "../api/json";
import type { RawJson } from "../api/shapes";
import { Prose, reveal, Text } from "./text";

/** Deeper than this, a value is shown as it was written. */
const mostDepth = 4;

/**
 * Shows a JSON value with each key beside its value. Every string stands alone, so none can pass for another key or
 * reorder its neighbours, and a number has the digits that it was written with.
 */
export function Json({ text, exact }: { text: RawJson; exact?: boolean }) {
  const show = (node: Node, depth: number) => {
    const items = node.children ?? [];
    if (node.type === "string") return <span class="json-string">{<Text exact={exact}>{node.value}</Text>}</span>;
    if (items.length === 0 || depth > mostDepth) {
      return (
        <bdo dir="ltr" class="json-literal">
          {reveal(sourceOf(text, node), exact)}
        </bdo>
      );
    }
    const members = node.type === "object" ? membersOf(node) : items.map((item, i): [string, Node] => [`[${i}]`, item]);
    return (
      <dl class="json">
        {members.map(([key, value]) => (
          <div key={value.offset} class={value.children?.length ? "nested" : ""}>
            <dt>
              <Text exact={exact}>{key}</Text>
            </dt>
            <dd>{show(value, depth + 1)}</dd>
          </div>
        ))}
      </dl>
    );
  };
  const tree = treeOf(text);
  return tree ? show(tree, 0) : <Prose exact={exact}>{text}</Prose>;
}
