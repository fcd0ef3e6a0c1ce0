// Asks for the state once a second while the page is visible.

import { showControl, target, wireControl } from "./control.js";
import { byId, show } from "./dom.js";
import { showTables } from "./tables.js";

let page = 0;
let latest = 0;
let timer;

function warn(text) {
  byId("banner").hidden = !text;
  document.body.classList.toggle("stale", Boolean(text));
  show(byId("banner"), text);
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  const query = new URLSearchParams([...target(), ["search", byId("search").value.trim()], ["page", page]]);
  const state = await fetch(`api/state?${query}`, { signal: AbortSignal.timeout(10000) })
    .then((response) => response.json())
    .catch(() => null);
  if (mine !== latest) return;
  if (!document.hidden) timer = setTimeout(refresh, 1000);
  if (!state) return warn("The dashboard does not answer, so this page is out of date. Trying again.");
  page = state.page;
  warn(!state.broker.connected && `Not connected: ${state.broker.error ?? "waiting for the broker"}`);
  show(byId("broker"), state.broker.address);
  showTables(state);
  showControl(state);
}

function turnTo(number) {
  page = Math.max(number, 0);
  refresh();
}

byId("search").addEventListener("input", () => turnTo(0));
byId("previous").addEventListener("click", () => turnTo(page - 1));
byId("next").addEventListener("click", () => turnTo(page + 1));
document.addEventListener("visibilitychange", refresh);
wireControl(refresh);
refresh();
