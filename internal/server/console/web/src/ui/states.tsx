// What stands in for content that is empty, on its way, or could not be had.

import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { hasStatus } from "../api/client";
import type { Resource } from "../api/resource";
import { Icon, type IconName } from "./icons";
import { Sentence } from "./text";

export function Empty({ icon, title, children }: { icon: IconName; title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading() {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <div />
      <div />
      <div />
    </div>
  );
}

export function Problem({ error }: { error?: Error }) {
  if (!error) return null;
  return (
    <p class="callout bad" role="alert">
      <Icon name="alert" />
      <span>
        <Sentence>{error.message}</Sentence>
      </span>
    </p>
  );
}

interface LoadedProps<T> {
  resource: Resource<T>;
  /** Puts a later read's error below the content, whose buttons then stay where they are. */
  steady?: boolean;
  children(data: T): ComponentChildren;
}

/** Shows a resource once it has been read. A lost connection is left to the banner. */
export function Loaded<T>({ resource, steady, children }: LoadedProps<T>) {
  const { data, error, reload } = resource;
  if (data !== undefined) {
    const problem = <Problem error={hasStatus(error, 0) ? undefined : error} />;
    return (
      <>
        {!steady && problem}
        {children(data)}
        {steady && problem}
      </>
    );
  }
  if (!error) return <Loading />;
  return (
    <Empty icon="alert" title="This could not be loaded">
      <p role="alert">
        <Sentence>{error.message}</Sentence>
      </p>
      <button type="button" class="button" onClick={reload}>
        Try again
      </button>
    </Empty>
  );
}

/** Keeps a fault in drawing one part of the page from blanking the rest. */
export function Contained({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary((thrown) => console.error(thrown));
  return error ? <Problem error={new Error(`This could not be shown: ${error}`)} /> : children;
}
