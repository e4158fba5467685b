// Building elements. Text only ever becomes a text node, so nothing that a user has named can be markup.

/** @typedef {Node | string | null | false} Child */

/**
 * @param {string} tag with classes after dots, as in `td.name`
 * @param {Child[]} children
 */
export function h(tag, ...children) {
  const [name = "div", ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function one(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no ${id}`);
  return element;
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => one(id, HTMLElement);

/**
 * Leaves what is already right alone, so that a selection of text survives an update.
 * @type {(parent: HTMLElement, ...children: Node[]) => void}
 */
export function fill(parent, ...children) {
  const old = parent.childNodes;
  const isSame = old.length === children.length && children.every((child, at) => child.isEqualNode(old[at] ?? null));
  if (!isSame) parent.replaceChildren(...children);
}

/** @type {(title: string, ...advice: Child[]) => HTMLElement} */
export const empty = (title, ...advice) => h("p.empty", h("b", title), ...advice);

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @type {(amount: number) => string} */
export const number = (amount) => numbers.format(amount);

/** @type {(amount: number, noun: string) => string} */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {<T>(items: T[], amount: (item: T) => number) => number} */
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** @type {(text: string) => string} */
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

/** @param {string} time */
export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "<1 min";
  if (minutes < 120) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

const PALETTE = [
  "#4f7df3",
  "#f0923b",
  "#22a88a",
  "#b066e0",
  "#e5557a",
  "#2fb0d6",
  "#c2a41f",
  "#7a9e35",
  "#7d76d9",
  "#b9785a",
];
/** @type {Map<string, number>} */
const tenantNumbers = new Map();

/**
 * Tenants are numbered as they are first seen, so none changes its colour while the page is open.
 * @param {string} tenant
 */
export function numberOf(tenant) {
  const known = tenantNumbers.get(tenant) ?? tenantNumbers.size;
  tenantNumbers.set(tenant, known);
  return known;
}

/** @type {(element: HTMLElement, tenant: string | null) => HTMLElement} */
export function paint(element, tenant) {
  if (tenant !== null) element.style.setProperty("--colour", PALETTE[numberOf(tenant) % PALETTE.length] ?? "");
  return element;
}

/** @type {(element: HTMLElement, side: "width" | "height" | "left", part: number) => HTMLElement} */
export function size(element, side, part) {
  element.style[side] = `${Math.min(part, 1) * 100}%`;
  return element;
}

/**
 * Makes the buttons in a box one stop for Tab, with the arrow keys moving between them.
 * @param {HTMLElement} box
 * @returns {() => void} to be called when its buttons have changed
 */
export function rove(box) {
  const shown = () => [...box.querySelectorAll("button")].filter((button) => !button.hidden);
  /** @param {HTMLElement | undefined} button */
  const makeStop = (button) => {
    for (const old of box.querySelectorAll('button[tabindex="0"]')) old.setAttribute("tabindex", "-1");
    if (button) button.tabIndex = 0;
  };
  box.addEventListener("focusin", ({ target }) => target instanceof HTMLButtonElement && makeStop(target));
  box.addEventListener("keydown", (event) => {
    if (!(event.target instanceof HTMLButtonElement)) return;
    const buttons = shown();
    const at = buttons.indexOf(event.target);
    const columns = getComputedStyle(event.target.parentElement ?? box).gridTemplateColumns.split(" ").length;
    /** @type {Record<string, number>} */
    const steps = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      Home: -Infinity,
      End: Infinity,
    };
    const step = steps[event.key];
    if (step === undefined) return;
    event.preventDefault();
    buttons[Math.max(0, Math.min(at + step, buttons.length - 1))]?.focus();
  });
  return () => box.querySelector('button[tabindex="0"]:not([hidden])') ?? makeStop(shown()[0]);
}
