// Requests to the HTTP API. Every URL is relative, so that a proxy may put the console under a path.

import { Shared } from "../ui/shared";
import { parseKeeping } from "./json";

/** How long a read may go unanswered before the engine counts as lost. */
const readTimeout = 30_000;

/** False from a request that got no answer until one that does. */
export const reachable = new Shared(true);

/** The bearer token of the page for one hold. The console's own port needs none. */
export const token = new Shared("");

export class ApiError extends Error {
  constructor(
    message: string,
    /** The HTTP status, or 0 if there was no answer. */
    readonly status: number,
  ) {
    super(message);
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]) =>
  error instanceof ApiError && statuses.includes(error.status);

type Query = Record<string, string | number | boolean | undefined>;

/** Returns a route's URL. A parameter that is empty is left out. */
export function route(segments: string[], query: Query = {}): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return `v1/${segments.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

export async function request(url: string, init: RequestInit): Promise<Response> {
  const headers = new Headers(init.headers);
  if (token.value) headers.set("Authorization", `Bearer ${token.value}`);
  let response: Response;
  try {
    response = await fetch(url, { ...init, headers, cache: "no-store" });
  } catch (error) {
    if (error instanceof DOMException && error.name === "AbortError") throw error;
    reachable.set(false);
    throw new ApiError("The engine did not answer. Check that it is running, and try again.", 0);
  }
  reachable.set(true);
  if (response.ok) return response;
  const body = await response.json().catch(() => undefined);
  throw new ApiError(body?.error ?? `The server answered ${response.status} ${response.statusText}`, response.status);
}

const read = (url: string, signal: AbortSignal) =>
  request(url, { signal: AbortSignal.any([signal, AbortSignal.timeout(readTimeout)]) });

/** Reads JSON. The values at the paths in raw stay as text: see [parseKeeping]. */
export async function get<T>(url: string, signal: AbortSignal, raw: readonly string[] = []): Promise<T> {
  return parseKeeping(await (await read(url, signal)).text(), raw);
}

export interface Page<T> {
  items: T[];
  /** The query of the next page, if there is one. */
  next?: URLSearchParams;
}

export async function getPage<T>(url: string, signal: AbortSignal, raw: readonly string[] = []): Promise<Page<T>> {
  const response = await read(url, signal);
  const next = response.headers.get("Link")?.match(/<([^>]*)>;\s*rel="next"/)?.[1];
  return {
    items: parseKeeping(await response.text(), raw),
    next: next === undefined ? undefined : new URL(next, response.url).searchParams,
  };
}

/** Posts JSON or a form. With a key, a request that is made again takes effect once. */
export async function post<T>(url: string, body?: object, options: { key?: string; raw?: readonly string[] } = {}) {
  const headers = new Headers(options.key ? { "Idempotency-Key": options.key } : {});
  const isForm = body instanceof FormData;
  if (!isForm) headers.set("Content-Type", "application/json");
  const response = await request(url, { method: "POST", headers, body: isForm ? body : JSON.stringify(body) });
  return parseKeeping<T>((await response.text()) || "null", options.raw ?? []);
}

export const remove = (url: string) => request(url, { method: "DELETE" });

/** Reads at most limit bytes of a file, and says whether there was more. */
export async function getBytes(url: string, limit: number, signal: AbortSignal) {
  const reader = (await request(url, { signal })).body?.getReader();
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let size = 0;
  while (reader && size <= limit) {
    const { value } = await reader.read();
    if (!value) break;
    chunks.push(value);
    size += value.length;
  }
  await reader?.cancel();
  return { bytes: new Blob(chunks).slice(0, limit), cut: size > limit };
}
