// The map of GPUs. A node is one button with a few stripes, and is drawn again only when it has changed.

/** @import {GpuNode, State} from "./api.js" */
import { podsOn } from "./api.js";
import { byId, count, empty, fill, h, number, numberOf, one, paint, rove, size, sum } from "./dom.js";
import { podTable } from "./lists.js";

/** With more nodes than this, their names are left to their tooltips. */
const MOST_LABELLED = 64;

const map = byId("map");
const detail = byId("node");
const filter = one("filter", HTMLInputElement);
const keepStop = rove(map);
const dimming = new CSSStyleSheet();
document.adoptedStyleSheets.push(dimming);

/** @type {Map<string, {button: HTMLElement, drawn: string, words: string}>} */
let buttons = new Map();
/** @type {Map<string, HTMLElement>} */
let headings = new Map();
let layout = "";
/** @type {string | null} */
let selected = null;
/** @type {GpuNode[]} */
let nodes = [];

/** @param {State} state */
export function showMap(state) {
  nodes = state.nodes;
  byId("free-key").textContent = state.seesAllHolders ? "Free" : "Free, or not yours to see";
  const pools = Map.groupBy(nodes, (node) => node.pool);
  const order = JSON.stringify(nodes.map((node) => [node.pool, node.name]));
  if (order !== layout) {
    layout = order;
    arrange(pools);
  }
  for (const node of nodes) draw(node);
  for (const [pool, members] of pools) {
    const [held, all] = [
      sum(members, (node) => sum(node.held, (share) => share.gpus)),
      sum(members, (node) => node.gpus),
    ];
    const title = state.seesAllHolders ? `Pool ${pool}` : "Nodes open to you";
    const facts = `${count(members.length, "node")} · ${number(held)} of ${count(all, "GPU")} held`;
    headings.get(pool)?.replaceChildren(title, h("small", facts));
  }
  applyFilter();
  void showPods();
}

/** @param {string | null} tenant whose GPUs stand out */
export function highlight(tenant) {
  dimming.replaceSync(tenant === null ? "" : `#map .share:not([data-tenant="${numberOf(tenant)}"]) { opacity: .18; }`);
}

/** @param {Map<string, GpuNode[]>} pools */
function arrange(pools) {
  const [before, focused] = [buttons, document.activeElement];
  [buttons, headings] = [new Map(), new Map()];
  const isDense = nodes.length > MOST_LABELLED;
  const mayKeep = map.classList.contains("dense") === isDense;
  map.classList.toggle("dense", isDense);
  const sections = [...pools]
    .sort(([a], [b]) => a.localeCompare(b))
    .flatMap(([pool, members]) => {
      const [heading, grid] = [h("h3"), h("div.nodes")];
      headings.set(pool, heading);
      for (const node of members) {
        const kept = (mayKeep && before.get(node.name)) || { button: newButton(node.name), drawn: "", words: "" };
        buttons.set(node.name, kept);
        grid.append(kept.button);
      }
      return [heading, grid];
    });
  const advice = "They appear here once NVIDIA's device plugin offers their cards, in a pool that is open to you.";
  map.replaceChildren(...(nodes.length ? sections : [empty("No GPU nodes", advice)]));
  if (focused instanceof HTMLElement && map.contains(focused)) focused.focus();
}

/** @param {string} name */
function newButton(name) {
  const button = h("button.node");
  button.tabIndex = -1;
  button.dataset["node"] = name;
  button.ariaPressed = String(name === selected);
  return button;
}

/** @param {GpuNode} node */
function draw(node) {
  const [entry, drawn] = [buttons.get(node.name), JSON.stringify(node)];
  if (!entry || entry.drawn === drawn) return;
  [entry.drawn, entry.words] = [drawn, `${node.name} ${node.pool} ${node.model}`.toLowerCase()];
  // Some MIG layouts leave a part of each card unused.
  const whole = Math.max(1, Math.ceil(node.gpus));
  const cards = h("span.cards");
  cards.style.setProperty("--count", String(whole));
  const holders = node.held.map(({ tenant, gpus, borrowed, idle }) => {
    const stripe = size(paint(h("i.share"), tenant), "width", gpus / whole);
    stripe.classList.toggle("other", tenant === null);
    stripe.classList.toggle("borrowed", borrowed);
    stripe.classList.toggle("idle", idle);
    if (tenant !== null) stripe.dataset["tenant"] = String(numberOf(tenant));
    cards.append(stripe);
    return `${number(gpus)} ${borrowed ? "lent to" : "held by"} ${tenant ?? "someone else"}${idle ? " and idle" : ""}`;
  });
  const facts = [
    `${node.name}: ${number(node.gpus)} ${node.model}`,
    ...holders,
    ...(node.usable ? [] : ["takes no new pods"]),
  ];
  entry.button.title = entry.button.ariaLabel = facts.join(", ");
  entry.button.classList.toggle("unusable", !node.usable);
  const labels = map.classList.contains("dense")
    ? []
    : [h("b", node.name), h("small", node.usable ? node.model : "unavailable")];
  entry.button.replaceChildren(...labels, cards);
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const { button, words } of buttons.values()) {
    if (button.hidden === words.includes(wanted)) button.hidden = !button.hidden;
  }
  for (const heading of headings.values()) {
    heading.hidden = !heading.nextElementSibling?.querySelector(".node:not([hidden])");
  }
  keepStop();
}

async function showPods() {
  const node = nodes.find(({ name }) => name === selected);
  if (!node) return fill(detail);
  const pods = await podsOn(node.name).catch(() => []);
  if (selected !== node.name) return;
  const nobody = node.held.length
    ? "Its GPUs are held by pods that are not yours to see."
    : "No pod that you can see holds its GPUs.";
  fill(
    detail,
    h("h3", `${node.name} `, h("small", `${number(node.gpus)} × ${node.model}`)),
    pods.length ? podTable(pods) : h("p.soft", nobody),
  );
}

filter.addEventListener("input", applyFilter);
map.addEventListener("click", ({ target }) => {
  const name = target instanceof Element ? target.closest("button")?.dataset["node"] : undefined;
  if (name === undefined) return;
  buttons.get(selected ?? "")?.button.setAttribute("aria-pressed", "false");
  selected = name === selected ? null : name;
  buttons.get(selected ?? "")?.button.setAttribute("aria-pressed", "true");
  void showPods();
});
