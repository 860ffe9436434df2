// Three small charts. Each gives its values as text too, so colour carries nothing alone.
import { el, svg } from "./dom.js";
import { percent, short } from "./wording.js";

const share = (fraction) => `${fraction * 100}%`;
const SHARES = { low: 0, high: 1, tick: (value) => `${short(value * 100)}%`, exact: percent };
const KEYS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  Home: -Infinity,
  End: Infinity,
};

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
export function bars(rows, format, { signed = true, top = 0, guide } = {}) {
  const values = rows.map((row) => row.value);
  const [low, high] = [Math.min(0, ...values), Math.max(top, ...values)];
  const along = (distance) => share(distance / (high - low || 1));
  const line = (kind, at) => el("span", { class: kind, style: { left: along(at - low) } });
  const row = ({ title, detail, value }) => {
    const style = { left: along(Math.min(value, 0) - low), width: along(Math.abs(value)) };
    return el(
      "li",
      { class: signed && (value < 0 ? "down" : "up") },
      el("span", {}, title, detail && el("span", { class: "unit" }, ` ${detail}`)),
      el(
        "span",
        { class: "track" },
        el("span", { class: "bar", style }),
        line("zero", 0),
        guide !== undefined && line("zero guide", guide),
      ),
      el("span", { class: "amount" }, format(value)),
    );
  };
  return el("ul", { class: "bars" }, rows.map(row));
}

/** At most six multiples of 1, 2 or 5 times a power of ten. */
export function ticks({ low, high, whole }) {
  const unit = 10 ** Math.floor(Math.log10((high - low || 1) / 5));
  const step = Math.max(
    [1, 2, 5, 10].map((size) => size * unit).find((size) => (high - low) / size <= 5.01),
    whole ? 1 : 0,
  );
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, at) =>
    Number(((first + at) * step).toPrecision(12)),
  );
}

/** A line, some dots and a dashed guide. The pointer or the arrow keys read out each point of the line. */
export function plot({
  title,
  x,
  y,
  line,
  dots,
  guide = [
    [0, 0],
    [1, 1],
  ],
}) {
  [x, y] = [
    { ...SHARES, ...x },
    { ...SHARES, ...y },
  ];
  const across = (value) => 54 + (226 * (value - x.low)) / (x.high - x.low || 1);
  const down = (value) => 178 - (168 * value) / y.high;
  const path = (kind, points) =>
    svg("polyline", {
      class: kind,
      points: points.map(([a, b]) => `${across(a)},${down(b)}`).join(" "),
    });
  const nearest = (distance) =>
    line.reduce((best, point, at) => (distance(point) < distance(line[best]) ? at : best), 0);
  const cursor = svg("circle", { class: "cursor", r: 6 });
  const readout = el("p", { class: "hint readout", "aria-hidden": "true" });
  let current;

  function show(at) {
    current = Math.min(Math.max(at, 0), line.length - 1);
    const [a, b] = line[current];
    readout.textContent = `${y.title} ${y.exact(b)} at ${x.exact(a)}`;
    for (const pair of Object.entries({ cx: across(a), cy: down(b) })) cursor.setAttribute(...pair);
    chart.setAttribute("aria-valuenow", current);
    chart.setAttribute("aria-valuetext", readout.textContent);
  }
  function onkeydown(event) {
    if (!(event.key in KEYS)) return;
    event.preventDefault();
    show(current + KEYS[event.key]);
  }
  function onpointermove({ clientX }) {
    const { left, width } = chart.getBoundingClientRect();
    show(nearest(([a]) => Math.abs(across(a) - (300 * (clientX - left)) / width)));
  }

  const slider = {
    role: "slider",
    tabindex: 0,
    "aria-label": `${y.title} against ${title ?? x.title}`,
    "aria-valuemin": 0,
    "aria-valuemax": line.length - 1,
  };
  const chart = svg(
    "svg",
    { class: "plot", viewBox: "0 0 300 216", ...slider, onkeydown, onpointermove },
    ticks(x).map((at) => [
      path("rule", [
        [at, 0],
        [at, y.high],
      ]),
      svg("text", { x: across(at), y: 194, class: "tick" }, x.tick(at)),
    ]),
    ticks(y).map((at) => [
      path("rule", [
        [x.low, at],
        [x.high, at],
      ]),
      svg("text", { x: 49, y: down(at) + 4, class: "end" }, y.tick(at)),
    ]),
    path("guide", guide),
    path("curve", line),
    dots.map(([a, b]) => svg("circle", { cx: across(a), cy: down(b), r: 4.5 })),
    cursor,
    svg("text", { x: 167, y: 211 }, x.title),
    svg("text", { transform: "translate(10 94) rotate(-90)" }, y.title),
  );
  if (line.length) show(nearest(([a]) => Math.abs(a - (dots[0] ?? line[0])[0])));
  return [chart, readout];
}
