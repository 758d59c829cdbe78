import { type ComponentChild, render } from "preact";
import { reachable } from "../api/client";
import { Icon } from "./icons";
import { Shared, useShared } from "./shared";

/** The URL's fragment, without its "#". It never reaches a server. */
export const fragment = new Shared(location.hash.slice(1));
addEventListener("hashchange", () => fragment.set(location.hash.slice(1)));

/** The script runs ahead of the body, so that the theme is set before anything is painted. */
export function mount(page: ComponentChild) {
  document.addEventListener("DOMContentLoaded", () => {
    document.body.replaceChildren();
    render(page, document.body);
  });
}

export function LostConnection() {
  if (useShared(reachable)) return null;
  return (
    <p class="banner" role="alert">
      <Icon name="running" />
      <span>
        <strong>The engine is not answering.</strong> What you see may be out of date. This page goes on by itself once
        the engine is back.
      </span>
    </p>
  );
}
