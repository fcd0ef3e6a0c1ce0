// The threshold control. It publishes when the slider is let go.

import { showChart } from "./chart.js";
import { byId, html, show } from "./dom.js";
import { brief, count, percent, size } from "./format.js";

const [slider, budget, targets, token] = ["slider", "budget", "target", "token"].map(byId);
let control = null;
let moving = false; // while true, refreshes leave the slider where the hand put it
let failure = "";
let changes = Promise.resolve();
let timer;

export const target = () => new URLSearchParams(targets.value);

function takeToken() {
  // A fragment is never sent to a server, and this one is kept out of the history too.
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = decodeURIComponent(location.hash.slice(7));
    history.replaceState(null, "", location.pathname);
  }
}

function showChoice(label, estimate) {
  show(byId("chosen"), label);
  slider.setAttribute("aria-valuetext", label);
  const figures = [
    ["Local", estimate && percent(estimate.local_share)],
    ["A frame", estimate && size(estimate.bytes_per_frame)],
    ["Disagreement", estimate && percent(estimate.disagreement, 2)],
  ];
  show(byId("predicted"), figures.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value ?? "–"))));
  const promise = estimate?.bound == null
    ? "Not certified, and not retuned on drift."
    : `Certified for at most ${percent(estimate.bound, 2)}.`;
  const others = control.others ? ` ${count(control.others, "device")} here run other bundles.` : "";
  show(byId("basis"), estimate && `Predicted from the samples of bundle ${control.bundle.slice(0, 8)}. ${promise}${others}`);
  showChart(control, estimate);
}

function showTargets(groups, chosen) {
  const options = new Map([["", "Whole fleet"], ...groups.map((group) => [`group=${group}`, `Group ${group}`])]);
  if (!options.has(chosen)) options.set(chosen, chosen.replace("device=", "Device ").replace("group=", "Group "));
  show(targets, [...options].map(([value, name]) => html("option", { value }, name)));
  if (targets.value !== chosen) targets.value = chosen;
}

export function showControl(state) {
  control = state.control;
  showTargets(state.groups, targets.value);
  token.hidden = !state.writable || (Boolean(sessionStorage.token) && document.activeElement !== token);
  byId("knobs").disabled = !state.writable || !sessionStorage.token || !state.broker.connected;
  byId("outcome").className = failure ? "bad" : "";
  show(byId("outcome"), failure || control.outcome, !state.writable && " This dashboard is read-only.");
  if (moving) return;
  const { threshold, max_disagreement: asked } = control.config;
  const now = [threshold ?? control.thresholds].flat()[0] ?? 1;
  const distances = control.curve.map((stop) => Math.abs(stop.threshold - now));
  slider.max = distances.length - 1;
  slider.value = distances.indexOf(Math.min(...distances));
  const bounds = [...new Set([...control.points.map((point) => point.max_disagreement), asked ?? []].flat())];
  show(
    budget,
    html("option", { value: "", disabled: "" }, "Or pick a certified budget"),
    bounds.map((value) => html("option", { value }, value ? `At most ${percent(value, 2)} disagreement` : "Exact")),
  );
  if (budget.value !== String(asked ?? "")) budget.value = asked ?? "";
  showChoice(threshold == null ? "not set" : [threshold].flat().map((t) => brief(t)).join(", "), control.estimate);
}

async function send(query, point) {
  try {
    const headers = { Authorization: `Bearer ${sessionStorage.token}` };
    const response = await fetch(`api/operating-point?${query}`, { method: "PUT", headers, body: JSON.stringify(point) });
    failure = response.ok ? "" : `Not changed: ${await response.text()}`;
    if (response.status === 401) sessionStorage.removeItem("token");
  } catch {
    failure = "The dashboard did not answer, so the change may not have been made.";
  }
}

export function wireControl(refresh) {
  // Each change costs every device a message, so a run of key presses is sent as one, and changes go in order.
  function publish(point) {
    const query = target();
    moving = true;
    clearTimeout(timer);
    const mine = (timer = setTimeout(async () => {
      await (changes = changes.then(() => send(query, point)));
      if (timer === mine) moving = false;
      refresh();
    }, 250));
  }

  takeToken();
  addEventListener("hashchange", takeToken);
  slider.addEventListener("input", () => {
    const stop = control.curve[slider.value];
    moving = true;
    showChoice(brief(stop.threshold), stop.estimate);
  });
  slider.addEventListener("change", () => publish({ threshold: control.curve[slider.value].threshold }));
  // A drag that ends where it began fires no change.
  slider.addEventListener("pointerup", () => (moving = false));
  budget.addEventListener("change", () => publish({ max_disagreement: Number(budget.value) }));
  byId("reset").addEventListener("click", () => publish({}));
  targets.addEventListener("change", refresh);
  token.addEventListener("input", () => (sessionStorage.token = token.value.trim()));
  byId("devices").addEventListener("click", ({ target: { dataset } }) => {
    if (!dataset.device) return;
    showTargets([], `device=${dataset.device}`);
    byId("control").scrollIntoView({ block: "nearest" });
    refresh();
  });
}
