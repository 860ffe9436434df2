// Three small charts. Each gives its values as text too, so colour carries nothing alone.
import { el, percent, svg } from "./dom.js";

const share = (fraction) => `${fraction * 100}%`;
const SHARES = { low: 0, high: 1, format: (value) => `${Math.round(value * 100)}%` };

export function gauge(probability, threshold, shownThreshold) {
  const label = el("span", { class: threshold > 0.6 && "flipped" }, `threshold ${shownThreshold}`);
  return el(
    "div",
    { class: "gauge" },
    el("div", { class: "level", style: { width: share(probability) } }),
    el("div", { class: "threshold", style: { left: share(threshold) } }, label),
  );
}

/** Bars from a common zero. `rows` hold a title, a value, and perhaps a detail. */
export function bars(rows, format, { signed = true } = {}) {
  const values = rows.map((row) => row.value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const along = (distance) => share(distance / (high - low || 1));
  const row = ({ title, detail, value }) => {
    const style = { left: along(Math.min(value, 0) - low), width: along(Math.abs(value)) };
    const zero = el("span", { class: "zero", style: { left: along(-low) } });
    return el(
      "li",
      { class: signed && (value < 0 ? "down" : "up") },
      el("span", {}, title, detail && el("span", { class: "unit" }, ` ${detail}`)),
      el("span", { class: "track" }, el("span", { class: "bar", style }), zero),
      el("span", { class: "amount" }, format(value)),
    );
  };
  return el("ul", { class: "bars" }, rows.map(row));
}

/** A line, some dots and a dashed guide. An axis shows shares unless it has its own scale. */
export function plot({ title, x, y, line, dots, guide = [[0, 0], [1, 1]] }) {
  [x, y] = [{ ...SHARES, ...x }, { ...SHARES, ...y }];
  const across = (value) => 54 + (226 * (value - x.low)) / (x.high - x.low || 1);
  const down = (value) => 178 - value * 168;
  const path = (kind, points) => svg("polyline", { class: kind, points: points.map(([a, b]) => `${across(a)},${down(b)}`).join(" ") });
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((at) => {
    const value = x.low + at * (x.high - x.low);
    return [
      path("rule", [[value, 0], [value, 1]]),
      path("rule", [[x.low, at], [x.high, at]]),
      svg("text", { x: across(value), y: 194 }, x.format(value)),
      svg("text", { x: 49, y: down(at) + 4, class: "end" }, y.format(at)),
    ];
  });
  const told = [line[0], line[line.length >> 1], line.at(-1)].filter(Boolean);
  const summary = told.map(([a, b]) => `${percent(b)} at ${x.format(a)}`).join(", ");
  return svg(
    "svg",
    { class: "plot", viewBox: "0 0 300 216", role: "img", "aria-label": `${y.title} against ${title ?? x.title}: ${summary}` },
    ticks,
    path("guide", guide),
    path("curve", line),
    dots.map(([a, b]) => svg("circle", { cx: across(a), cy: down(b), r: 4.5 })),
    svg("text", { x: 167, y: 211 }, x.title),
    svg("text", { transform: `translate(10 ${down(0.5)}) rotate(-90)` }, y.title),
  );
}
