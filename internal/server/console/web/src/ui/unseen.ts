// Finds the characters that a reader would not see: those that draw nothing, or that change how their neighbours are
// drawn. With them a text can look like another.

const emoji = String.raw`\p{Extended_Pictographic}(?:[\uFE0E\uFE0F]|\p{Emoji_Modifier})?`;
const harmless = String.raw`\r?\n|\t|[#*0-9]\uFE0F\u20E3|${emoji}(?:\u200D${emoji})*`;
const invisible = String.raw`[\p{Cc}\p{Cf}\p{Cs}\p{Co}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800\uFFFC]`;
/** What ordinary writing needs: soft hyphens, the joiners of Persian and Indic scripts, and marks of direction. */
const typography = String.raw`[\u00AD\u061C\u200C-\u200F\uFE00-\uFE0F]`;
const oddSpace = String.raw`[^\P{Zs} ]`;

const inProse = new RegExp(`${harmless}|${typography}|(${invisible})`, "gu");
const inExactText = new RegExp(`${harmless}|(${invisible}|${oddSpace})`, "gu");

/** A run of text, or the code point of one unseen character. */
export type Piece = string | number;

/** Splits text at its unseen characters. Exact text is what a person approves: there, typography counts too. */
export function splitUnseen(text: string, exact: boolean): Piece[] {
  const pieces: Piece[] = [];
  let from = 0;
  for (const match of text.matchAll(exact ? inExactText : inProse)) {
    const codePoint = match[1]?.codePointAt(0);
    if (codePoint === undefined) continue;
    if (match.index > from) pieces.push(text.slice(from, match.index));
    pieces.push(codePoint);
    from = match.index + match[0].length;
  }
  if (from < text.length) pieces.push(text.slice(from));
  return pieces;
}

export const countUnseen = (text: string) =>
  splitUnseen(text, true).filter((piece) => typeof piece === "number").length;

export const nameOf = (codePoint: number) => `U+${codePoint.toString(16).toUpperCase().padStart(4, "0")}`;

/** Returns text with its unseen characters spelt out, for a title or a label, which cannot hold a mark. */
export const spellOut = (text: string) =>
  splitUnseen(text, false)
    .map((piece) => (typeof piece === "number" ? `‹${nameOf(piece)}›` : piece))
    .join("");
