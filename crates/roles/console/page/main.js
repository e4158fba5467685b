// Keeps the page current, and handles the theme and the shortcuts.

/** @import {State} from "./api.js" */
import { nextState } from "./api.js";
import { byId, sentence } from "./dom.js";
import { offerForm } from "./form.js";
import { showLists } from "./lists.js";
import { showMap } from "./map.js";
import { showHistory, showTenants } from "./tenants.js";

const PAUSE = 1500;

/** @type {State | null} */
let state = null;

async function update() {
  const next = await nextState();
  if (next) {
    const start = performance.now();
    state = next;
    // First, so that tenants get their colours in the order of their names.
    showTenants(state);
    showMap(state);
    offerForm(state);
    // With the layout, which would otherwise come just after.
    document.body.getBoundingClientRect();
    performance.clearMeasures("draw");
    performance.measure("draw", { start });
  }
  // Ages move on while nothing changes.
  if (state) showLists(state);
  void showHistory();
}

/** @param {string | null} problem */
function showLink(problem) {
  const [link, banner] = [byId("link"), byId("banner")];
  const [word, text] =
    problem === null
      ? ["Live", ""]
      : ["Not connected", sentence(problem) + (state ? " What you see is out of date." : "")];
  link.classList.toggle("live", problem === null);
  banner.hidden = problem === null;
  // A screen reader would announce even the same text again.
  if (link.textContent !== word) link.textContent = word;
  if (banner.textContent !== text) banner.textContent = text;
}

/** @param {string | null} theme null follows the system */
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  if (theme) document.documentElement.dataset["theme"] = theme;
  byId("theme").textContent = isDark ? "Light" : "Dark";
  byId("theme").ariaLabel = `Use the ${isDark ? "light" : "dark"} theme`;
  byId("theme").onclick = () => {
    localStorage.setItem("theme", isDark ? "light" : "dark");
    setTheme(localStorage.getItem("theme"));
  };
}

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !["n", "/"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "n") byId("open-form").click();
  else byId("filter").focus();
});

setTheme(localStorage.getItem("theme"));
for (;;) {
  if (!document.hidden || !state)
    await update().then(
      () => showLink(null),
      (/** @type {Error} */ error) => showLink(error.message),
    );
  await new Promise((resolve) => setTimeout(resolve, PAUSE));
}
