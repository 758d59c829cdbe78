import { useEffect, useState } from "preact/hooks";

/** A value that components anywhere on the page can follow. */
export class Shared<T> {
  private readonly listeners = new Set<(value: T) => void>();

  constructor(public value: T) {}

  set(value: T) {
    if (value === this.value) return;
    this.value = value;
    for (const listener of [...this.listeners]) listener(value);
  }

  /** Calls listener at each change, until the function that it returns is called. */
  listen(listener: (value: T) => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

export function useShared<T>(shared: Shared<T>): T {
  const [, setSeen] = useState(shared.value);
  useEffect(() => {
    setSeen(shared.value);
    return shared.listen(setSeen);
  }, [shared]);
  return shared.value;
}
