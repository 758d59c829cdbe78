// The console's icons, each one path on a grid of 16.

const circle = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2z";

const paths = {
  alert: `${circle}M8 5v3.4M8 10.9v.1`,
  attach: "M13 7.5l-4.8 4.8a3.1 3.1 0 0 1-4.4-4.4l5-5a2.1 2.1 0 0 1 3 3l-5 5a1 1 0 0 1-1.5-1.5L9.7 5",
  back: "M10 3.5L5.5 8l4.5 4.5",
  batches: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  box: "M8 1.8l5.5 3v6.4l-5.5 3-5.5-3V4.8zM2.5 4.8l5.5 3 5.5-3M8 7.8v6.4",
  call: "M9 1.8L3.5 9H8l-1 5.2L12.5 7H8z",
  check: "M3.5 8.5l3 3 6-7",
  chevron: "M6 3.5L10.5 8 6 12.5",
  clock: `${circle}M8 5v3.2l2 1.3`,
  close: "M4 4l8 8M12 4l-8 8",
  compact: "M2.5 8h11M8 1.5v4M6 3.8l2 2 2-2M8 14.5v-4M6 12.2l2-2 2 2",
  done: `${circle}M5.5 8.2l1.8 1.8 3.2-3.8`,
  down: "M8 3v10M4 9l4 4 4-4",
  download: "M8 2.5v8M4.8 7.5L8 10.7l3.2-3.2M3 13.5h10",
  edit: "M10.5 2.8l2.7 2.7-7.4 7.4-3.3.6.6-3.3z",
  external: "M6.5 3.5h-3v9h9v-3M9.5 2.5h4v4M13.5 2.5l-6 6",
  file: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  fork: "M4.5 5.5v5M4.5 2.5a1.5 1.5 0 1 0 0 3 1.5 1.5 0 0 0 0-3zM4.5 10.5a1.5 1.5 0 1 0 0 3 1.5 1.5 0 0 0 0-3zM11.5 2.5a1.5 1.5 0 1 0 0 3 1.5 1.5 0 0 0 0-3zM11.5 5.5c0 3.5-7 1.5-7 5",
  globe: `${circle}M2 8h12M8 2c-3 3-3 9 0 12 3-3 3-9 0-12z`,
  inbox: "M2 9l1.8-5.5h8.4L14 9v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  keyboard: "M1.5 4h13v8h-13zM4.2 6.7h.1M6.7 6.7h.1M9.2 6.7h.1M11.7 6.7h.1M5.5 9.5h5",
  moon: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  note: "M3 4h10M3 8h10M3 12h6",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  pending: circle,
  person: "M8 2.5a2.6 2.6 0 1 0 0 5.2 2.6 2.6 0 0 0 0-5.2zM3 13.5c.5-4.4 9.5-4.4 10 0",
  plus: "M8 3v10M3 8h10",
  running: "M8 2a6 6 0 1 1-6 6",
  screen: "M2 3h12v8H2zM5.5 13.5h5",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.3 10.3l3.2 3.2",
  speech: "M2.5 3h11v8H7.5l-3 2.5V11h-2z",
  stop: `${circle}M3.8 12.2l8.4-8.4`,
  sun: "M8 5.3a2.7 2.7 0 1 0 0 5.4 2.7 2.7 0 0 0 0-5.4zM8 1.5v1.2M8 13.3v1.2M1.5 8h1.2M13.3 8h1.2M3.4 3.4l.8.8M11.8 11.8l.8.8M3.4 12.6l.8-.8M11.8 4.2l.8-.8",
  terminal: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  trash: "M2.8 4.2h10.4M6.2 4.2V2.5h3.6v1.7M4 4.2l.6 9.3h6.8l.6-9.3",
  up: "M8 13V3M4 7l4-4 4 4",
};

export type IconName = keyof typeof paths;

/** An icon is decoration: what holds it has the name. */
export function Icon({ name }: { name: IconName }) {
  return (
    <svg class={`icon icon-${name}`} viewBox="0 0 16 16" aria-hidden="true">
      <path d={paths[name]} />
    </svg>
  );
}

export const Logo = () => <img class="logo" src="assets/icon.svg" alt="" />;
