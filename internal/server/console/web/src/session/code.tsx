import { classHighlighter, highlightCode } from "@lezer/highlight";
import { parser } from "@lezer/python";
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { Folded, reveal } from "../ui/text";

/** Longer code is shown plain, as its colours would take an element for each word. */
const mostHighlighted = 50_000;

/** A cell's Python. */
export function Code({ code, whole }: { code: string; whole?: boolean }) {
  return (
    <Folded text={code.trimEnd()} lines={whole ? Number.POSITIVE_INFINITY : 30}>
      {(shown) => <Highlighted code={shown} />}
    </Folded>
  );
}

function Highlighted({ code }: { code: string }) {
  return useMemo(
    () => <pre class="code">{code.length > mostHighlighted ? reveal(code) : highlight(code)}</pre>,
    [code],
  );
}

const coloured = /tok-(keyword|string|number|bool|comment|className|definition)/;

function highlight(code: string): ComponentChildren {
  const parts: ComponentChildren[] = [];
  let plain = "";
  const put = (text: string, classes: string) => {
    if (!coloured.test(classes)) {
      plain += text;
      return;
    }
    parts.push(reveal(plain), <span class={classes}>{reveal(text)}</span>);
    plain = "";
  };
  const lines = code.replaceAll("\r\n", "\n");
  highlightCode(lines, parser.parse(lines), classHighlighter, put, () => put("\n", ""));
  return [parts, reveal(plain)];
}
