import { createContext } from "preact";
import type { Info } from "../api/shapes";

interface Engine {
  info?: Info;
  /** Counts the holds that wait again, as after a verdict. */
  recount(): void;
}

/** What every screen may know of the engine. The shell keeps it up to date. */
export const Engine = createContext<Engine>({ recount() {} });
