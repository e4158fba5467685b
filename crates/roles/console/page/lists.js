// The totals, the queue, the member clusters, the idle holders and the recent events.

/** @import {Pod, Some, State} from "./api.js" */
/** @import {Child} from "./dom.js" */
import { age, byId, count, empty, fill, h, number, paint, sentence, sum } from "./dom.js";

/** @type {(head: string[], rows: HTMLElement[][]) => HTMLElement} */
const table = (head, rows) =>
  h(
    "table",
    h("thead", h("tr", ...head.map((title) => h("th", title)))),
    h("tbody", ...rows.map((cells) => h("tr", ...cells))),
  );

/** @type {(tenant: string | null, name: string, ...below: (string | null)[]) => HTMLElement} */
const subject = (tenant, name, ...below) =>
  h("td.name", paint(h("i.dot"), tenant), h("bdi", name), h("small", h("bdi", below.filter(Boolean).join(" · "))));

/** @type {(badge: HTMLElement, message: string, label: string, advice: string | null) => HTMLElement} */
const explanation = (badge, message, label, advice) =>
  h("td.words", badge, h("bdi", sentence(message)), advice ? h("small", `${label}: `, h("bdi", advice), ".") : null);

/**
 * @template T
 * @param {string} id
 * @param {Some<T>} some
 * @param {string[]} head
 * @param {(item: T) => HTMLElement[]} cells
 * @param {[string, ...Child[]]} otherwise
 */
function showList(id, { total, items }, head, cells, otherwise) {
  const rest = total > items.length ? [h("p.soft", `And ${number(total - items.length)} more.`)] : [];
  fill(byId(id), total ? table(head, items.map(cells)) : empty(...otherwise), ...rest);
}

/** @param {Pod[]} pods */
export const podTable = (pods) =>
  table(
    ["Pod", "Class", "GPUs", ""],
    pods.map((pod) => [
      subject(pod.tenant, pod.name, pod.namespace, pod.user),
      h("td", pod.class ?? "none"),
      h("td", number(pod.gpus)),
      h(
        "td.words",
        pod.borrowed > 0 && h("span.badge", `${number(pod.borrowed)} on loan`),
        pod.idleSince !== null && h("span.badge.warn", `idle for ${age(pod.idleSince)}`),
      ),
    ]),
  );

/** @param {State} state */
export function showLists(state) {
  showTotals(state);
  showFleet(state);
  showList(
    "queue",
    state.queue,
    ["Work", "Place", "GPUs", "Waited", "Why"],
    (work) => [
      subject(work.tenant, work.name, work.tenant, work.user),
      h("td", number(work.place)),
      h("td", number(work.gpus), work.pods > 1 && h("small", count(work.pods, "pod"))),
      h("td", age(work.since)),
      explanation(
        h("span.badge", work.reason ?? "New"),
        work.message ?? "the queue has not said why yet",
        "To help",
        work.help,
      ),
    ],
    ["Nothing is waiting", "Work that cannot start at once shows here, with the reason and what would help."],
  );
  const tenantOf = new Map(
    state.tenants.flatMap(({ name, namespaces }) => namespaces.map((namespace) => [namespace, name])),
  );
  showList(
    "events",
    state.events,
    ["Work", "When", "What happened"],
    (event) => [
      subject(tenantOf.get(event.namespace) ?? null, event.name, event.kind, event.namespace),
      h("td", `${age(event.time)} ago`),
      explanation(
        h(event.reason === "Refused" ? "span.badge.bad" : "span.badge.warn", event.reason),
        event.message,
        "Fix",
        event.fix,
      ),
    ],
    ["Nothing was refused or evicted lately", "Kubernetes keeps these Events for about an hour."],
  );
  showList(
    "idle",
    state.idle,
    ["Pod", "GPUs", "Idle for"],
    (pod) => [
      subject(pod.tenant, pod.name, pod.node, pod.user),
      h("td", number(pod.gpus)),
      h("td", age(pod.idleSince ?? "")),
    ],
    whyNoIdlers(state.reportingNodes),
  );
}

/** @param {State} state */
function showFleet({ members, tenants }) {
  /** @type {(isWell: boolean, word: string, message: string | null) => HTMLElement} */
  const health = (isWell, word, message) =>
    h("td.words", h(isWell ? "span.badge" : "span.badge.bad", word), !isWell && h("bdi", sentence(message ?? "")));
  /** @type {(used: number, limit: number | null) => HTMLElement} */
  const use = (used, limit) => h("td", number(used), limit !== null && h("small", `of ${number(limit)}`));
  const ofMembers = members.map((member) => [
    h(
      "td.name",
      h("bdi", member.name),
      ...Object.entries(member.cards).map(([model, cards]) => h("small", h("bdi", `${number(cards)} ${model}`))),
    ),
    use(member.used, member.limit),
    h("td", number(member.free), h("small", `${number(member.largestFreeNode)} on one node`)),
    health(member.state === "Ready", member.state, member.message),
  ]);
  const ofTenants = tenants.flatMap(({ name, clusters }) =>
    clusters.map((there) => [
      subject(name, name, `in ${there.name}`, `${number(there.guaranteed)} guaranteed`),
      use(there.gpus, there.limit),
      h("td", number(there.waitingGpus)),
      health(there.ready, there.ready ? "Ready" : there.reason, there.message),
    ]),
  );
  byId("fleet-section").hidden = ofMembers.length + ofTenants.length === 0;
  fill(
    byId("fleet"),
    ...(ofMembers.length ? [table(["Cluster", "Used", "Free", "State"], ofMembers)] : []),
    ...(ofTenants.length ? [table(["Tenant", "Used", "Waiting", "State"], ofTenants)] : []),
  );
}

/** @type {(reporting: number | null) => [string, ...Child[]]} */
function whyNoIdlers(reporting) {
  if (reporting === null)
    return [
      "Not shown with your rights",
      "An idle pod of yours gets a GpuIdle Event, which is listed with the evictions.",
    ];
  if (reporting === 0)
    return [
      "No node agent reports",
      "It takes ",
      h("code", "sublet agent"),
      " on the GPU nodes to tell busy from idle.",
    ];
  return ["No GPU is held idle", `Agents report on ${count(reporting, "node")}.`];
}

/** @param {State} state */
function showTotals({ nodes, tenants, seesAllHolders, reportingNodes }) {
  const shares = nodes.flatMap((node) => node.held);
  /** @type {(title: string, amount: string, note: string) => HTMLElement} */
  const tile = (title, amount, note) => h("div", h("dt", title), h("dd", amount, h("small", note)));
  const waiting = tenants.filter((tenant) => tenant.waiting > 0);
  const idle = sum(shares, (share) => (share.idle ? share.gpus : 0));
  fill(
    byId("totals"),
    tile(
      seesAllHolders ? "In use" : "Yours in use",
      number(sum(shares, (share) => share.gpus)),
      `of ${count(
        sum(nodes, (node) => node.gpus),
        "GPU",
      )}`,
    ),
    tile("On loan", number(sum(shares, (share) => (share.borrowed ? share.gpus : 0))), "GPUs beyond a guarantee"),
    tile(
      "Waiting",
      number(sum(waiting, (tenant) => tenant.waiting)),
      waiting.length ? `GPUs, for ${count(waiting.length, "tenant")}` : "GPUs",
    ),
    tile("Held but idle", reportingNodes ? number(idle) : "–", reportingNodes ? "GPUs" : "not measured"),
  );
}
