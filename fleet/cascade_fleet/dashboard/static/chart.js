// The trade-off curve: disagreement against bytes a frame.

import { byId, show, svg } from "./dom.js";
import { brief, size } from "./format.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [46, 424, 26, 194];

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

export function showChart(control, chosen) {
  const curve = control.curve.map((stop) => stop.estimate).filter(Boolean);
  const scaled = [...(curve.length ? curve : control.points), ...(chosen ? [chosen] : [])];
  if (!scaled.length) {
    show(byId("chart"), svg("text", { x: 220, y: 115, class: "middle" }, "The curve appears when a device connects."));
    return;
  }
  const wide = roundUp(Math.max(1, ...scaled.map((point) => point.bytes_per_frame)));
  const high = roundUp(Math.max(0.01, ...scaled.map((point) => point.disagreement)));
  const x = (point) => LEFT + ((RIGHT - LEFT) * point.bytes_per_frame) / wide;
  // A square root spreads out the small values, where the budgets are.
  const y = (point) => BOTTOM - (BOTTOM - TOP) * Math.sqrt(Math.max(point.disagreement, 0) / high);
  const dot = (point, kind, r) => svg("circle", { class: kind, cx: x(point), cy: y(point), r });
  const levels = [0, 0.001, 0.01, 0.03, 0.1, 0.3].filter((v) => !v || (v < high * 0.7 && v > high / 150));
  show(
    byId("chart"),
    [...levels, high].map((disagreement) => [
      svg("path", { class: "grid", d: `M${LEFT} ${y({ disagreement })}H${RIGHT}` }),
      svg("text", { class: "end", x: LEFT - 8, y: y({ disagreement }) + 4 }, `${brief(100 * disagreement)}%`),
    ]),
    [0, 0.25, 0.5, 0.75, 1].map((part) =>
      svg("text", { class: "middle", x: LEFT + (RIGHT - LEFT) * part, y: BOTTOM + 17 }, size(wide * part))),
    svg("text", { x: 4, y: 12 }, "disagreement"),
    svg("text", { class: "middle", x: (LEFT + RIGHT) / 2, y: 227 }, "bytes a frame"),
    svg("text", { class: "end", x: RIGHT, y: 12 }, svg("tspan", { class: "remote" }, "— by hand"), svg("tspan", { class: "local", dx: 12 }, "● certified")),
    svg("polyline", { class: "curve", points: curve.map((point) => `${x(point)},${y(point)}`).join(" ") }),
    control.points.filter((p) => p.bytes_per_frame <= wide && p.disagreement <= high).map((p) => dot(p, "local", 3)),
    chosen && dot(chosen, "chosen", 7),
  );
}
