// Hooks that read from the API and keep what they read up to date, and that write to it.

import { useCallback, useLayoutEffect, useRef, useState } from "preact/hooks";
import { visible } from "../ui/browser";
import { Shared } from "../ui/shared";
import { get, getPage, type Page, reachable, route } from "./client";

const retryAfter = 2000;

export interface Resource<T> {
  /** What was last read. It outlasts an error, so that a lost connection does not blank the page. */
  data?: T;
  error?: Error;
  reload(): void;
}

interface Options {
  /** Milliseconds between reads. By default there is one. A hidden tab makes none. */
  every?: number;
  /** The least time between two reads, however often a reload is asked for. */
  rest?: number;
}

export const asError = (thrown: unknown) => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/** Resolves after the time, if one is given, or when the signal aborts or one of the values changes. */
export function pause(ms: number | undefined, signal: AbortSignal, ...values: Pick<Shared<unknown>, "listen">[]) {
  return new Promise<void>((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      for (const stop of stops) stop();
      resolve();
    };
    const timer = ms === undefined ? undefined : setTimeout(end, ms);
    const stops = values.map((value) => value.listen(end));
    signal.addEventListener("abort", end);
    if (signal.aborted) end();
  });
}

/** Calls load, and again whenever key changes. With no key it loads nothing. */
export function useResource<T>(
  key: string | undefined,
  load: (signal: AbortSignal) => Promise<T>,
  { every, rest = 300 }: Options = {},
): Resource<T> {
  const [state, setState] = useState<{ key?: string; data?: T; error?: Error }>({});
  const [reloads] = useState(() => new Shared(0));
  const latest = useRef(load);
  latest.current = load;

  // A plain effect would wait for a frame before it asked.
  useLayoutEffect(() => {
    if (key === undefined) return;
    const abort = new AbortController();
    const { signal } = abort;
    const poll = async () => {
      while (!signal.aborted) {
        const asked = reloads.value;
        let interval = every;
        try {
          const data = await latest.current(signal);
          if (!signal.aborted) setState({ key, data });
        } catch (thrown) {
          const error = asError(thrown);
          if (!signal.aborted) setState((old) => ({ key, data: old.key === key ? old.data : undefined, error }));
          if (!reachable.value) interval = retryAfter;
        }
        await pause(rest, signal);
        if (reloads.value !== asked) continue;
        if (interval === undefined) await pause(undefined, signal, reloads);
        else await pause(visible.value ? interval : undefined, signal, reloads, visible, reachable);
      }
    };
    poll();
    return () => abort.abort();
  }, [key, every, rest, reloads]);

  const reload = useCallback(() => reloads.set(reloads.value + 1), [reloads]);
  return state.key === key ? { data: state.data, error: state.error, reload } : { reload };
}

export function useGet<T>(url: string | undefined, options: Options & { raw?: readonly string[] } = {}): Resource<T> {
  return useResource(url, (signal) => get<T>(url ?? "", signal, options.raw), options);
}

export interface Paged<T> extends Resource<T[]> {
  page: number;
  previous?: () => void;
  next?: () => void;
}

const pageSize = 50;

/** Follows one page of a list at a time. While another page or query loads, it keeps the last one's items. */
export function usePaged<T>(
  segments: string[],
  query: Record<string, string>,
  options: Options & { raw?: readonly string[] },
): Paged<T> {
  const list = route(segments, query);
  const [trail, setTrail] = useState({ list, cursors: [] as string[] });
  const cursors = trail.list === list ? trail.cursors : [];
  const url = route(segments, { ...query, limit: pageSize, cursor: cursors.at(-1) });
  const { data, error, reload } = useResource(url, (signal) => getPage<T>(url, signal, options.raw), options);
  const shown = useRef<Page<T> | undefined>(undefined);
  if (data || error) shown.current = data;
  const cursor = data?.next?.get("cursor");
  return {
    data: shown.current?.items,
    error,
    reload,
    page: cursors.length + 1,
    previous: cursors.length > 0 ? () => setTrail({ list, cursors: cursors.slice(0, -1) }) : undefined,
    next: cursor ? () => setTrail({ list, cursors: [...cursors, cursor] }) : undefined,
  };
}

export interface Action {
  busy: boolean;
  error?: Error;
  /** Does the work, unless some is under way. */
  run(work: () => Promise<unknown>): void;
}

export function useAction(): Action {
  const [state, setState] = useState<{ busy: boolean; error?: Error }>({ busy: false });
  const busy = useRef(false); // A double click is faster than a render.
  const run = async (work: () => Promise<unknown>) => {
    if (busy.current) return;
    busy.current = true;
    setState({ busy: true });
    const error = await work().then(() => undefined, asError);
    busy.current = false;
    setState({ busy: false, error });
  };
  return { ...state, run };
}
