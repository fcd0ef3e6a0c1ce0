// The totals, and the tables of devices, workers and results.

import { byId, html, show, svg } from "./dom.js";
import { age, brief, count, keys, millis, percent, size, whole } from "./format.js";

const SOURCES = ["local", "remote", "fallback"];
const line = (kind, ...children) => html("div", { class: kind }, ...children);
const none = () => line("dim", "–");

function bar(parts) {
  let x = 0;
  const boxes = parts.map(([kind, share]) => {
    x += 100 * share;
    return svg("rect", { class: kind, x: x - 100 * share, width: 100 * share, height: 1 });
  });
  return svg("svg", { class: "bar", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": true }, boxes);
}

function shares(mix) {
  const frames = mix.local + mix.remote + mix.fallback;
  if (frames <= 0) return line("dim", "no frames yet");
  const reasons = Object.entries(mix.reasons).sort((a, b) => b[1] - a[1]).slice(0, 4);
  return [
    bar(SOURCES.map((source) => [source, mix[source] / frames])),
    line("shares", SOURCES.map((kind) => html("span", { class: kind }, `${percent(mix[kind] / frames)} ${kind}`))),
    reasons.length > 0 && line("dim", reasons.map(([why, n]) => `${why} ${percent(n / frames)}`).join(", ")),
  ];
}

function table(id, columns, rows, empty) {
  const cells = (row) => row.map((cell, index) => html("td", { "data-column": columns[index] }, cell));
  const body = rows.map((row) => html("tr", {}, cells(row)));
  show(
    byId(id),
    rows.length > 0 && html("thead", {}, html("tr", {}, columns.map((name) => html("th", {}, name)))),
    html("tbody", {}, rows.length ? body : html("tr", {}, html("td", { class: "dim" }, empty))),
  );
}

function traffic({ status, caps }) {
  if (!status.bytes) return none();
  return [["day", "today"], ["month", "this month"]].map(([period, when]) => {
    const [used, cap] = [status.bytes[period], caps[period]];
    if (cap === null) return period === "day" && line("", `${size(used)} ${when}`, caps.month === null && line("dim", "no cap"));
    const share = Math.min(1, used / Math.max(cap, 1));
    return line("", `${size(used)} of ${size(cap)} ${when}`, bar([[share > 0.9 ? "fallback" : "remote", share]]));
  });
}

function audit({ audit, drift_alarm }) {
  if (!audit?.samples) return line("dim", audit ? "no audits yet" : "not audited");
  return [
    line(drift_alarm ? "bad" : "", `${percent(audit.estimate, 1)} (${(100 * audit.low).toFixed(1)}–${percent(audit.high, 1)})`),
    line("dim", `budget ${percent(audit.budget, 1)}, ${count(audit.samples, "audit")}`),
  ];
}

function config({ status, standing, desired }) {
  const thresholds = status.thresholds.length > 0 && `threshold ${status.thresholds.map((t) => brief(t)).join(", ")} `;
  const known = Object.keys(status.config).length > 0;
  return [
    line("", thresholds, known && html("span", { class: `tag ${standing}` }, standing)),
    known && standing !== "applied" && line("dim", `applied: ${keys(status.config)}`),
    line("dim", `${standing === "applied" ? "" : "desired: "}${keys(desired) || "defaults"}`),
  ];
}

function bundle({ bundle, wanted, state, percent: done }) {
  const progress = state === "downloading" ? `${state} ${done}%` : state;
  return [line("id", bundle.slice(0, 8)), wanted && wanted !== bundle && line("dim", `desired: ${wanted.slice(0, 8)}, ${progress}`)];
}

function deviceRow(device, now) {
  const { status, last } = device;
  const name = html("button", { class: "name", "data-device": status.device, title: "Set its threshold" }, status.device);
  return [
    [
      line(status.online ? "online" : "offline", name),
      line("dim", [!status.online && "offline", status.group].filter(Boolean).join(", ")),
      device.problems.map((problem) => line("bad", problem.slice(0, 300))),
    ],
    last ? [line("clip", `${last.label} ${percent(last.confidence)}`), line("dim", age(now - last.time))] : none(),
    bundle(device.rollout),
    config(device),
    shares(device.mix),
    status.latency_ms ? [millis(status.latency_ms.p50), line("dim", `p95 ${millis(status.latency_ms.p95)}`)] : none(),
    traffic(device),
    audit(status),
  ];
}

function workerRow({ status, counters }) {
  const bundles = status.models.map((model) => line("id", `${model.bundle.slice(0, 8)} tier ${model.tier}`));
  const figures = counters
    ? [whole(counters.answered), whole(counters.busy + counters.expired), whole(counters.refused), whole(counters.queued), millis(counters.load_ms)]
    : ["–", "–", "–", "–", "–"];
  return [line("online", status.worker), status.route, bundles.length ? bundles : "draining", ...figures];
}

function resultRow(result) {
  const how = html("span", { class: result.source }, result.reason ?? result.source);
  return [result.device, result.label, percent(result.confidence), how, millis(result.latency_ms)];
}

export function showTables(state) {
  const { totals } = state;
  const tile = (name, ...content) => line("tile", line("dim", name), ...content);
  const figure = (value, bad) => line(bad ? "figure bad" : "figure", value);
  show(
    byId("totals"),
    tile("Devices online", figure(`${whole(totals.online)} of ${whole(totals.devices)}`, totals.online < totals.devices)),
    tile("Workers", figure(whole(totals.workers), totals.online && !totals.workers)),
    tile("With problems", figure(whole(totals.troubled), totals.troubled)),
    tile("Drifting", figure(whole(totals.drifting), totals.drifting)),
    tile("Recent answers", shares(totals.mix)),
  );
  table(
    "devices",
    ["Device", "Last frame", "Bundle", "Config", "Recent answers", "Latency", "Traffic", "Disagreement"],
    state.devices.map((device) => deviceRow(device, state.now)),
    totals.devices ? "No device matches." : "No device has connected yet. Start one with `cascade device`.",
  );
  table(
    "workers",
    ["Worker", "Route", "Bundles", "Answered", "Too busy", "Refused", "Queued", "Load"],
    state.workers.map(workerRow),
    "No worker is serving, so unsure frames fall back. Start one with `cascade worker`.",
  );
  table("results", ["Device", "Label", "Sure", "Answer", "Latency"], state.results.map(resultRow), "None yet.");
  byId("pager").hidden = state.pages < 2;
  byId("previous").disabled = state.page === 0;
  byId("next").disabled = state.page === state.pages - 1;
  show(byId("position"), `Page ${state.page + 1} of ${state.pages}: ${count(state.found, "device")}, problems first`);
}
