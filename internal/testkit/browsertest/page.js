// What browsertest runs in a page.

/** Returns the controls that a person could use now: those of the open dialog, if there is one. */
const controls = () =>
  [...(document.querySelector("dialog[open]") ?? document).querySelectorAll("a, button, input, select, summary, textarea")]
    .filter((control) => control.checkVisibility());

/** Returns the first line of a control's name. */
const nameOf = (control) =>
  (control.ariaLabel ?? (control.labels?.[0] ?? control).innerText).trim().split("\n")[0];

const named = (name) => controls().find((control) => !control.disabled && nameOf(control) === name);

/** Scrolls to a control and returns its middle, or null if it is absent, covered or still moving. */
const reach = async (name) => {
  const control = named(name);
  if (!control) return null;
  const middle = () => {
    const { x, y, width, height } = control.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
  };
  if (!control.contains(document.elementFromPoint(...middle()))) control.scrollIntoView({ block: "center" });
  const before = middle();
  await new Promise((resolve) => requestAnimationFrame(resolve));
  const at = middle();
  return `${at}` === `${before}` && control.contains(document.elementFromPoint(...at)) ? at : null;
};

const pick = (name, text) => {
  const list = named(name);
  const option = [...(list?.options ?? [])].find((candidate) => candidate.text === text);
  if (!option) return false;
  list.value = option.value;
  return list.dispatchEvent(new Event("change", { bubbles: true }));
};

/** Lists what no page may have: a control with no name, or content wider than the page or a part that scrolls down. */
const faults = () => {
  const scrolls = (element) => element.scrollWidth > element.clientWidth + 1;
  const panes = [...document.querySelectorAll("main, dialog, .scroller")];
  return [
    ...controls().filter((control) => nameOf(control) === "").map((control) => `no name: ${control.outerHTML}`),
    ...[document.documentElement, ...panes].filter(scrolls).map((pane) => `too wide: ${pane.tagName} ${pane.className}`),
  ];
};
