// Keeps a reader's place in the notebook while it grows at either end. A browser's own anchoring does that only in some
// browsers, and never at the very top.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** Within this many pixels of the end, a reader follows it. */
const nearEnd = 48;

const isAtEnd = (view: HTMLElement) => view.scrollHeight - view.scrollTop - view.clientHeight < nearEnd;

export function useScroll() {
  const scroller = useRef<HTMLDivElement>(null);
  const [away, setAway] = useState(false);
  const place = useRef({ atEnd: true, top: 0, jump: "", anchors: [] as [Element, number][] }).current;

  const setAtEnd = (atEnd: boolean) => {
    place.atEnd = atEnd;
    setAway(!atEnd);
  };

  const settle = () => {
    const view = scroller.current;
    if (!view) return;
    // A scroll is reported only with the next frame, and must not be undone before then.
    if (place.atEnd && !place.jump && view.scrollTop < place.top && !isAtEnd(view)) setAtEnd(false);
    const [anchor, top] = place.anchors.find(([entry]) => entry.isConnected) ?? [];
    // A verdict's buttons must not slide from under a pointer, and leave another hold's there.
    const deciding = view.querySelector(".hold-decide:hover");
    if (place.jump === "start") view.scrollTop = 0;
    else if (place.atEnd && !deciding) view.scrollTop = view.scrollHeight;
    else if (anchor && top !== undefined) view.scrollTop += anchor.getBoundingClientRect().top - top;
    Object.assign(place, { top: view.scrollTop, jump: "", anchors: [] });
  };
  useLayoutEffect(settle);

  // biome-ignore lint/correctness/useExhaustiveDependencies: settle reads only refs.
  useLayoutEffect(() => {
    const observer = new ResizeObserver(settle);
    for (const element of [scroller.current, scroller.current?.firstElementChild])
      if (element) observer.observe(element);
    return () => observer.disconnect();
  }, []);

  return {
    scroller,
    /** Whether the reader has scrolled away from the end. */
    away,
    atEnd: () => place.atEnd,
    setAtEnd,

    onScroll({ currentTarget: view }: { currentTarget: HTMLElement }, live: boolean) {
      const atEnd = isAtEnd(view);
      // Growth below the reader also puts the end out of sight, and is no reason to stop following it.
      if (atEnd || view.scrollTop < place.top) setAtEnd(atEnd && live);
      place.top = view.scrollTop;
    },

    beforeChange(jump?: "start" | "end") {
      if (jump) {
        place.jump = jump;
        setAtEnd(jump === "end");
        return;
      }
      const edge = scroller.current?.getBoundingClientRect().top ?? 0;
      const entries = [...(scroller.current?.querySelectorAll("[data-entry]") ?? [])];
      const first = Math.max(
        0,
        entries.findIndex((entry) => entry.getBoundingClientRect().bottom > edge),
      );
      // The first may be the end of a step, which gives way to the whole step once its beginning is loaded.
      place.anchors = entries
        .slice(first, first + 5)
        .reverse()
        .map((entry) => [entry, entry.getBoundingClientRect().top]);
    },
  };
}
