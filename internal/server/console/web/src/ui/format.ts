import type { Budget, Tokens } from "../api/shapes";

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const fractionOfCents = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
});

export const number = (n: number) => whole.format(n);

export const compact = (n: number) => (n < 10_000 ? whole : short).format(n);

export const count = (n: number, noun: string) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const tokensOf = (tokens: Tokens) => tokens.input_tokens + tokens.output_tokens;

/** Writes a cost. That of a model with no price is not known, and so is never written as zero. */
export const dollars = (usd: number | undefined) => (usd ? (usd < 0.1 ? fractionOfCents : cents).format(usd) : "–");

export const budget = ({ usd, tokens }: Budget) =>
  [usd && dollars(usd), tokens && `${compact(tokens)} tokens`].filter(Boolean).join(" or ");

export function bytes(size: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(size, 1)) / 3), units.length - 1);
  const value = size / 1000 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${units[power]}`;
}

/** Says roughly how far off a time is, given its distance from now in milliseconds. */
export function relative(ms: number): string {
  const seconds = Math.round(Math.abs(ms) / 1000);
  if (seconds < (ms > 0 ? 1 : 10)) return "just now";
  let span = `${Math.round(seconds / 86_400)}d`;
  if (seconds < 60) span = `${seconds}s`;
  else if (seconds < 90 * 60) span = `${Math.round(seconds / 60)}m`;
  else if (seconds < 48 * 3600) span = `${Math.round(seconds / 3600)}h`;
  return ms > 0 ? `in ${span}` : `${span} ago`;
}

/** Shortens one of Go's durations: "1h30m0s" to "1h 30m". */
export const duration = (text: string) =>
  (text.match(/[\d.]+[a-zµ]+/g) ?? []).filter((part) => Number.parseFloat(part) > 0).join(" ") || text;

export const capital = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
