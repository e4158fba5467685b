// Each tenant's guarantee against its use, now and by the day.

/** @import {State, Tenant, UsageHistory} from "./api.js" */
import { historyOf } from "./api.js";
import { byId, empty, fill, h, number, numberOf, paint, rove, sentence, size, sum } from "./dom.js";
import { highlight } from "./map.js";

const DAY = 86_400_000;
const REFRESH = 30_000;

const list = byId("tenants");
const chart = byId("history");
const keepStop = rove(list);

/** @type {Map<string, HTMLElement>} */
const rows = new Map();
/** @type {string | null} */
let picked = null;
/** @type {{tenant: string, at: number} | null} */
let charted = null;

/** @param {State} state */
export function showTenants({ tenants }) {
  for (const name of rows.keys()) {
    if (!tenants.some((tenant) => tenant.name === name)) rows.delete(name);
  }
  if (picked !== null && !rows.has(picked)) pick(null);
  const scale = Math.max(1, ...tenants.map((tenant) => Math.max(tenant.guaranteed, tenant.used))) * 1.04;
  const buttons = tenants.map((tenant) => row(tenant, scale));
  if (!tenants.length) {
    const advice = "An admin makes one with a few lines of YAML, and names its members there.";
    fill(list, empty("No tenants that you can see", advice));
  } else if (buttons.length !== list.children.length || buttons.some((button, at) => list.children[at] !== button)) {
    list.replaceChildren(...buttons);
  }
  keepStop();
}

/** To be called often. It fetches only when another tenant is picked, or the figures have aged. */
export async function showHistory() {
  const tenant = picked ?? rows.keys().next().value;
  if (tenant === undefined) return fill(chart);
  if (charted?.tenant === tenant && Date.now() - charted.at < REFRESH) return;
  charted = { tenant, at: Date.now() };
  const parts = await historyOf(tenant).then(
    (history) => days(tenant, history),
    (/** @type {Error} */ error) => [empty("No history", sentence(error.message))],
  );
  if (charted.tenant === tenant) fill(paint(chart, tenant), ...parts);
}

/** @type {(tenant: Tenant, scale: number) => HTMLElement} */
function row({ name, guaranteed, used, borrowed, lent, waiting, limit, parent, problem }, scale) {
  numberOf(name);
  let button = rows.get(name);
  if (!button) {
    button = paint(h("button.tenant"), name);
    [button.tabIndex, button.ariaPressed] = [-1, "false"];
    button.addEventListener("click", () => pick(picked === name ? null : name));
    rows.set(name, button);
  }
  const facts = [
    parent !== null && `part of ${parent}`,
    borrowed > 0 && `borrows ${number(borrowed)}`,
    lent > 0 && `lends ${number(lent)}`,
    waiting > 0 && `waits for ${number(waiting)}`,
    limit !== null && `limit ${number(limit)}`,
  ].filter(Boolean);
  fill(
    button,
    h("b", h("i.dot"), name),
    h("span", number(used), h("small", guaranteed ? ` of ${number(guaranteed)} guaranteed` : " with no guarantee")),
    h(
      "span.bar",
      size(h("i.share"), "width", (used - borrowed) / scale),
      size(h("i.share.borrowed"), "width", borrowed / scale),
      guaranteed > 0 && size(h("i.mark"), "left", guaranteed / scale),
    ),
    problem === null ? h("small", facts.join(" · ")) : h("small.bad", sentence(`not ready: ${problem}`)),
  );
  return button;
}

/** @param {string | null} tenant */
function pick(tenant) {
  picked = tenant;
  for (const [name, button] of rows) button.ariaPressed = String(name === tenant);
  highlight(tenant);
  void showHistory();
}

/** @type {(tenant: string, history: UsageHistory) => HTMLElement[]} */
function days(tenant, { since, until, rows: lines, gaps }) {
  if (!lines.length)
    return [empty(`No history of ${tenant} yet`, "It begins once the tenant has a guarantee or runs something.")];
  const all = [];
  for (let time = Date.parse(since); time <= Date.parse(until); time += DAY) {
    const date = new Date(time).toISOString().slice(0, 10);
    const ofDay = lines.filter((line) => line.day === date);
    all.push({
      date,
      own: sum(ofDay, (line) => line.ownGpuHours),
      borrowed: sum(ofDay, (line) => line.borrowedGpuHours),
      unused: sum(ofDay, (line) => line.unusedGpuHours),
      hasGap: gaps.some((gap) => Date.parse(gap.from) < time + DAY && Date.parse(gap.until) > time),
    });
  }
  const top = Math.max(...all.map((day) => day.own + day.unused + day.borrowed)) || 1;
  const bars = h("div.days");
  for (const { date, own, unused, borrowed, hasGap } of all) {
    const parts = Object.entries({ "i.share": own, "i.share.free": unused, "i.share.borrowed": borrowed });
    const bar = h(
      hasGap ? "div.day.gap" : "div.day",
      ...parts.map(([tag, hours]) => size(h(tag), "height", hours / top)),
    );
    const gap = hasGap ? "; a part of the day was not measured" : "";
    bar.title = `${date}: ${number(own)} own, ${number(borrowed)} borrowed, ${number(unused)} unused${gap}`;
    bars.append(bar);
  }
  /** @type {(tag: string, word: string, hours: number) => HTMLElement} */
  const total = (tag, word, hours) => h("li", h(tag), `${word} ${number(hours < 100 ? hours : Math.round(hours))}`);
  bars.role = "img";
  bars.ariaLabel = `GPU-hours of ${tenant} on each of the last ${all.length} days. The totals follow.`;
  return [
    h("h3", `${tenant}, by the day`, h("small", `GPU-hours, up to ${number(top < 100 ? top : Math.round(top))}`)),
    bars,
    h("div.axis.soft", h("span", since), h("span", "today")),
    h(
      "ul.key",
      total(
        "i.share",
        "Own",
        sum(all, (day) => day.own),
      ),
      total(
        "i.share.borrowed",
        "Borrowed",
        sum(all, (day) => day.borrowed),
      ),
      total(
        "i.share.free",
        "Unused",
        sum(all, (day) => day.unused),
      ),
    ),
  ];
}
