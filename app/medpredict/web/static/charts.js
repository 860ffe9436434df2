// Three small charts. Each gives its values as text too, so colour carries nothing alone.
import { el, percent, svg } from "./dom.js";

const share = (fraction) => `${fraction * 100}%`;

export function gauge(probability, threshold) {
  const label = el("span", { class: threshold > 0.6 && "flipped" }, `threshold ${percent(threshold)}`);
  return el(
    "div",
    { class: "gauge" },
    el("div", { class: "level", style: { width: share(probability) } }),
    el("div", { class: "threshold", style: { left: share(threshold) } }, label),
  );
}

/** Bars from a common zero. `rows` hold a title, a value, and perhaps a detail. */
export function bars(rows, decimals, { signed = true } = {}) {
  const values = rows.map((row) => row.value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const along = (distance) => share(distance / (high - low || 1));
  const row = ({ title, detail, value }) => {
    const style = { left: along(Math.min(value, 0) - low), width: along(Math.abs(value)) };
    const [sign, direction] = signed ? (value < 0 ? ["−", "down"] : ["+", "up"]) : ["", ""];
    const zero = el("span", { class: "zero", style: { left: along(-low) } });
    return el(
      "li",
      { class: direction },
      el("span", {}, title, detail && el("span", { class: "unit" }, ` ${detail}`)),
      el("span", { class: "track" }, el("span", { class: "bar", style }), zero),
      el("span", { class: "amount" }, sign + Math.abs(value).toFixed(decimals)),
    );
  };
  return el("ul", { class: "bars" }, rows.map(row));
}

/** A line and some dots on the unit square, with its diagonal. */
export function plot(xTitle, yTitle, line, dots) {
  const x = (value) => 48 + value * 236;
  const y = (value) => 208 - value * 198;
  const path = (kind, points) =>
    svg("polyline", { class: kind, points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") });
  const ticks = [0, 0.25, 0.5, 0.75, 1].flatMap((at) => [
    path("rule", [[at, 0], [at, 1]]),
    path("rule", [[0, at], [1, at]]),
    svg("text", { x: x(at), y: 223 }, share(at)),
    svg("text", { x: 43, y: y(at) + 3, class: "end" }, share(at)),
  ]);
  const listed = dots.map(([a, b]) => `${percent(b)} at ${percent(a)}`).join(", ");
  return svg(
    "svg",
    { class: "plot", viewBox: "0 0 300 244", role: "img", "aria-label": `${yTitle} against ${xTitle}: ${listed}` },
    ticks,
    path("diagonal", [[0, 0], [1, 1]]),
    path("curve", line),
    dots.map(([a, b]) => svg("circle", { cx: x(a), cy: y(b), r: 4 })),
    svg("text", { x: x(0.5), y: 240 }, xTitle),
    svg("text", { transform: `translate(9 ${y(0.5)}) rotate(-90)` }, yTitle),
  );
}
