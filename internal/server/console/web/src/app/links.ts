// The console's own addresses. Package link in Go writes the same ones.

import type { Info } from "../api/shapes";
import { fragment } from "../ui/page";
import { useShared } from "../ui/shared";

export function link(screen: string, name?: string, query: Record<string, string> = {}): string {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return `#/${screen}${name === undefined ? "" : `/${encodeURIComponent(name)}`}${search && `?${search}`}`;
}

export interface Place {
  screen: string;
  /** The session, hold or batch, if the address names one. */
  name: string;
  query: URLSearchParams;
}

export function usePlace(): Place {
  const [, screen, name = "", query] = useShared(fragment).match(/^\/?([^/?]*)\/?([^?]*)\??(.*)$/s) ?? [];
  return { screen: screen || "sessions", name: decode(name), query: new URLSearchParams(query) };
}

/** A name that was typed into the address bar may hold a bare "%". */
function decode(name: string): string {
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

export const go = (to: string) => location.assign(to);

/** Goes to an address that the Back button should not stop at. */
export function replace(to: string) {
  history.replaceState(null, "", to);
  fragment.set(location.hash.slice(1));
}

/** Returns a page of the Temporal Web UI, if the engine has one. */
export function temporalLink(info: Info | undefined, ...segments: string[]): string | undefined {
  if (!info?.temporal_ui_url) return undefined;
  return `${info.temporal_ui_url}/namespaces/${[info.namespace, ...segments].map(encodeURIComponent).join("/")}`;
}
