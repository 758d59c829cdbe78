// What the browser knows: the time, whether the tab is in view, and the person's preferences.

import { useEffect } from "preact/hooks";
import { Shared } from "./shared";

export const visible = new Shared(!document.hidden);
document.addEventListener("visibilitychange", () => visible.set(!document.hidden));

export const now = new Shared(Date.now());
setInterval(() => visible.value && now.set(Date.now()), 1000);

/** Returns a value that the browser keeps, and that its other tabs follow. */
function preference(name: string, initial: string): Shared<string> {
  const key = `dormouse.${name}`;
  const shared = new Shared(initial);
  try {
    shared.set(localStorage.getItem(key) ?? initial);
    shared.listen((value) => localStorage.setItem(key, value));
  } catch {
    // Where storage is forbidden, as in some mail apps, the value lasts as long as the page.
  }
  addEventListener("storage", (event) => event.key === key && shared.set(event.newValue ?? initial));
  return shared;
}

export const theme = preference("theme", "system");
export const shortcuts = preference("shortcuts", "on");
/** The name that a verdict is recorded under. */
export const reviewer = preference("reviewer", "");

const applyTheme = () => document.documentElement.setAttribute("data-theme", theme.value);
theme.listen(applyTheme);
applyTheme();

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · dormouse`;
  }, [title]);
}

/** Returns a random name. crypto.randomUUID is absent from a page that is not served over TLS or from loopback. */
export function randomName(bytes: number): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join(
    "",
  );
}
