// The console's JSON API, and the shapes of its answers.

/**
 * @typedef {{tenant: string | null, gpus: number, borrowed: boolean, idle: boolean}} Share
 * @typedef {{name: string, pool: string, model: string, gpus: number, usable: boolean, held: Share[]}} GpuNode
 * @typedef {{name: string, parent: string | null, problem: string | null, namespaces: string[], classes: string[],
 *   defaultClass: string | null, limit: number | null, guaranteed: number, used: number, borrowed: number,
 *   lent: number, waiting: number, clusters: Standing[]}} Tenant
 * @typedef {{name: string, ready: boolean, reason: string, message: string, guaranteed: number,
 *   limit: number | null, gpus: number, waitingGpus: number}} Standing
 * @typedef {{name: string, state: string, message: string | null, limit: number | null, used: number, free: number,
 *   largestFreeNode: number, cards: Record<string, number>}} Member
 * @typedef {{tenant: string, namespace: string, name: string, user: string, class: string | null, place: number,
 *   pods: number, gpus: number, since: string, reason: string | null, message: string | null,
 *   help: string | null}} Waiting
 * @typedef {{node: string, tenant: string | null, namespace: string, name: string, user: string,
 *   class: string | null, gpus: number, borrowed: number, idleSince: string | null}} Pod
 * @typedef {{time: string, namespace: string, kind: string, name: string, reason: string, message: string,
 *   fix: string | null}} Trouble
 * @typedef {{day: string, ownGpuHours: number, borrowedGpuHours: number, unusedGpuHours: number}} Day
 * @typedef {{since: string, until: string, rows: Day[], gaps: {from: string, until: string}[]}} UsageHistory
 */
/**
 * @template T
 * @typedef {{total: number, items: T[]}} Some
 */
/**
 * @typedef {{seesAllHolders: boolean, reportingNodes: number | null, tenants: Tenant[], nodes: GpuNode[],
 *   members: Member[], queue: Some<Waiting>, idle: Some<Pod>, events: Some<Trouble>}} State
 */

// The key comes after the #, which no server sees. It is kept for this tab, and out of the history.
function takeKey() {
  if (location.hash.length > 1) {
    sessionStorage.setItem("key", location.hash.slice(1));
    history.replaceState(null, "", location.pathname);
  }
}
takeKey();
addEventListener("hashchange", takeKey);

/**
 * @param {string} path
 * @param {Record<string, string>} headers
 * @param {object} [body]
 */
async function call(path, headers = {}, body = undefined) {
  const key = sessionStorage.getItem("key");
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: body ? JSON.stringify(body) : null,
    headers: { ...headers, "Content-Type": "application/json", ...(key ? { Authorization: `Bearer ${key}` } : {}) },
    signal: AbortSignal.timeout(60_000),
  }).catch(() => {
    throw new Error("the console does not answer; see that it still runs");
  });
  if (response.status >= 400) {
    const answer = await response.json().catch(() => ({}));
    throw new Error(answer.error ?? `the console answered ${response.status}`);
  }
  return response;
}

let known = "";

/** @returns {Promise<State | null>} null if nothing has changed */
export async function nextState() {
  const response = await call("state", known ? { "If-None-Match": known } : {});
  if (response.status === 304) return null;
  const state = await response.json();
  known = response.headers.get("ETag") ?? "";
  return state;
}

/** @type {(node: string) => Promise<Pod[]>} */
export const podsOn = async (node) => (await (await call(`nodes/${encodeURIComponent(node)}`)).json()).pods;

/** @type {(tenant: string) => Promise<UsageHistory>} */
export const historyOf = async (tenant) => (await call(`tenants/${encodeURIComponent(tenant)}/history`)).json();

/** @type {(namespace: string, job: object) => Promise<{name: string}>} */
export const submitJob = async (namespace, job) =>
  (await call(`namespaces/${encodeURIComponent(namespace)}/jobs`, {}, job)).json();
