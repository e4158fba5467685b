// The form that submits a job.

/** @import {State, Tenant} from "./api.js" */
import { submitJob } from "./api.js";
import { byId, one, sentence } from "./dom.js";

const TOAST_TIME = 12_000;

const dialog = one("dialog", HTMLDialogElement);
const form = one("form", HTMLFormElement);
const opener = one("open-form", HTMLButtonElement);
const refusal = byId("refusal");
const [namespaces, classes] = form.querySelectorAll("select");

/** @type {Tenant[]} */
let tenants = [];
let toastTimer = 0;

/** @param {State} state */
export function offerForm(state) {
  tenants = state.tenants;
  opener.disabled = !tenants.some((tenant) => tenant.namespaces.length);
}

/** @type {(select: HTMLSelectElement | undefined, values: string[], preferred?: string | null) => void} */
function offer(select, values, preferred) {
  const chosen = [select?.value, preferred].find((value) => value && values.includes(value));
  select?.replaceChildren(...values.map((value) => new Option(value, value, false, value === chosen)));
}

function offerClasses() {
  const tenant = tenants.find((candidate) => candidate.namespaces.includes(namespaces?.value ?? ""));
  offer(classes, tenant?.classes ?? [], tenant?.defaultClass ?? "training");
}

opener.addEventListener("click", () => {
  offer(
    namespaces,
    tenants.flatMap((tenant) => tenant.namespaces),
  );
  offerClasses();
  refusal.hidden = true;
  dialog.showModal();
});
namespaces?.addEventListener("change", offerClasses);
byId("close-form").addEventListener("click", () => dialog.close());

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [fields, button] = [new FormData(form), one("submit", HTMLButtonElement)];
  /** @type {(name: string) => string | undefined} */
  const text = (name) => String(fields.get(name)).trim() || undefined;
  /** @type {(name: string) => string[]} */
  const lines = (name) =>
    (text(name) ?? "")
      .split(/\r?\n/)
      .map((line) => line.trim())
      .filter(Boolean);
  const [namespace = "", command] = [text("namespace"), text("command")];
  button.disabled = true;
  try {
    const { name } = await submitJob(namespace, {
      ...Object.fromEntries(["image", "name", "class", "gpuMemory", "timeLimit"].map((field) => [field, text(field)])),
      ...Object.fromEntries(["env", "secrets", "volumes"].map((field) => [field, lines(field)])),
      gpus: Number(text("gpus")),
      nodes: Number(text("nodes")),
      command: command ? ["sh", "-c", command] : [],
    });
    dialog.close();
    byId("toast").textContent = `Job ${name} is submitted. Follow it with: sublet logs -f ${name} -n ${namespace}`;
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_TIME);
  } catch (error) {
    refusal.textContent = sentence(error instanceof Error ? error.message : String(error));
    refusal.hidden = false;
  } finally {
    button.disabled = false;
  }
});
