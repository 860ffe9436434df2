// Three small charts. Each gives its values as text too, so colour carries nothing alone.
import { el, svg } from "./dom.js";
import { percent, short } from "./wording.js";

// A plot's size, and the edges of the area within its axes.
const WIDTH = 300;
const HEIGHT = 216;
const AREA = { left: 54, right: 280, top: 10, bottom: 178 };
const MOST_TICK_STEPS = 5;
const ROUNDING_ERROR = 1e-9;
const STEP_BY_KEY = new Map([
  ["ArrowLeft", -1],
  ["ArrowDown", -1],
  ["ArrowRight", 1],
  ["ArrowUp", 1],
  ["Home", -Infinity],
  ["End", Infinity],
]);

const cssShare = (fraction) => `${fraction * 100}%`;

/** How far a value lies from `low` towards `high`, from 0 to 1. */
const along = ({ low, high }, value) => (value - low) / (high - low || 1);

export function gauge(probability, threshold, shownThreshold) {
  const level = el("div", { class: "level", style: { width: cssShare(probability) } });
  const label = el("span", { class: threshold > 0.6 && "flipped" }, `threshold ${shownThreshold}`);
  const marker = el("div", { class: "threshold", style: { left: cssShare(threshold) } }, label);
  return el("div", { class: "gauge" }, level, marker);
}

function track(value, scale, guide) {
  const start = along(scale, Math.min(value, 0));
  const end = along(scale, Math.max(value, 0));
  const style = { left: cssShare(start), width: cssShare(end - start) };
  const rule = (kind, at) =>
    el("span", { class: kind, style: { left: cssShare(along(scale, at)) } });
  const parts = [el("span", { class: "bar", style }), rule("zero", 0)];
  if (guide !== undefined) parts.push(rule("zero guide", guide));
  return el("span", { class: "track" }, parts);
}

/** Bars from a common zero. `rows` hold a title and a value, and perhaps a detail and a tone. */
export function bars(rows, format, { top = 0, guide } = {}) {
  const values = rows.map((row) => row.value);
  const scale = { low: Math.min(0, ...values), high: Math.max(top, ...values) };
  const items = rows.map(({ title, detail, value, tone = false }) => {
    const aside = detail && el("span", { class: "unit" }, detail);
    const label = el("span", {}, title, " ", aside);
    const amount = el("span", { class: "amount" }, format(value));
    return el("li", { class: tone }, label, track(value, scale, guide), amount);
  });
  return el("ul", { class: "bars" }, items);
}

/** Bars in one colour for a rise, and in another for a fall. */
export function signedBars(rows, format) {
  const toned = rows.map((row) => ({ ...row, tone: row.value < 0 ? "down" : "up" }));
  return bars(toned, format);
}

/** An axis from 0% to 100%. `tick` words a value on the axis, and `exact` in the readout. */
export function shareAxis(title, exact = percent) {
  return { title, low: 0, high: 1, tick: (share) => `${short(share * 100)}%`, exact };
}

/** The multiples of 1, 2 or 5 times a power of ten that lie on an axis. */
function ticks({ low, high, isWhole }) {
  const leastStep = (high - low || 1) / MOST_TICK_STEPS;
  const power = 10 ** Math.floor(Math.log10(leastStep));
  const steps = [1, 2, 5, 10].map((size) => size * power);
  const roundStep = steps.find((size) => size >= leastStep * (1 - ROUNDING_ERROR));
  const step = isWhole ? Math.max(roundStep, 1) : roundStep;
  const first = Math.ceil(low / step - ROUNDING_ERROR);
  const last = Math.floor(high / step + ROUNDING_ERROR);
  const multiples = Array.from({ length: last - first + 1 }, (_, at) => (first + at) * step);
  return multiples.map((value) => Number(value.toPrecision(12)));
}

const across = (x, value) => AREA.left + along(x, value) * (AREA.right - AREA.left);
const down = (y, value) => AREA.bottom - along(y, value) * (AREA.bottom - AREA.top);

function xAxis(x) {
  const marks = ticks(x).map((value) => {
    const at = across(x, value);
    const rule = svg("line", { class: "rule", x1: at, x2: at, y1: AREA.top, y2: AREA.bottom });
    return [rule, svg("text", { class: "tick", x: at, y: AREA.bottom + 16 }, x.tick(value))];
  });
  const middle = (AREA.left + AREA.right) / 2;
  return [marks, svg("text", { x: middle, y: HEIGHT - 5 }, x.title)];
}

function yAxis(y) {
  const marks = ticks(y).map((value) => {
    const at = down(y, value);
    const rule = svg("line", { class: "rule", x1: AREA.left, x2: AREA.right, y1: at, y2: at });
    return [rule, svg("text", { class: "end", x: AREA.left - 5, y: at + 4 }, y.tick(value))];
  });
  const middle = (AREA.top + AREA.bottom) / 2;
  return [marks, svg("text", { transform: `translate(10 ${middle}) rotate(-90)` }, y.title)];
}

const polyline = (kind, places) => svg("polyline", { class: kind, points: places.join(" ") });
const dot = ([cx, cy]) => svg("circle", { class: "dot", cx, cy, r: 4.5 });

/** Which of the places is nearest to the pointer, from left to right. */
function nearest(chart, places, { clientX }) {
  const { left, width } = chart.getBoundingClientRect();
  const pointer = ((clientX - left) / width) * WIDTH;
  const distances = places.map(([x]) => Math.abs(x - pointer));
  return distances.indexOf(Math.min(...distances));
}

/** Let a pointer, a finger or the arrow keys read out each place. It rests at the index `home`. */
function addReadout(chart, places, texts, home) {
  const cursor = svg("circle", { class: "cursor", r: 7 });
  const readout = el("p", { class: "hint readout", "aria-hidden": "true" });
  let current = home;

  function show(index) {
    current = Math.min(Math.max(index, 0), places.length - 1);
    const [x, y] = places[current];
    cursor.setAttribute("cx", x);
    cursor.setAttribute("cy", y);
    readout.textContent = texts[current];
    chart.setAttribute("aria-valuenow", current);
    chart.setAttribute("aria-valuetext", texts[current]);
  }
  const follow = (event) => show(nearest(chart, places, event));
  const goHome = () => show(home);

  chart.onkeydown = (event) => {
    if (!STEP_BY_KEY.has(event.key)) return;
    event.preventDefault();
    show(current + STEP_BY_KEY.get(event.key));
  };
  chart.onpointerdown = follow;
  chart.onpointermove = follow;
  // A finger hides what it points at. So its value stays when it lifts, until the focus leaves.
  chart.onpointerup = () => chart.focus({ preventScroll: true });
  chart.onpointerleave = (event) => event.pointerType === "touch" || goHome();
  chart.onpointercancel = goHome;
  chart.onblur = goHome;
  chart.append(cursor);
  goHome();
  return readout;
}

/**
 * A line through `points`, with a dashed `guide`. A point is a pair of values, on `x` and on `y`.
 * `mark` is one more point, which gets a dot and at which the readout rests.
 */
export function plot({ title, x, y, points, mark, guide, isDotted = false }) {
  const line = mark ? [...points, mark] : [...points];
  line.sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  const place = (point) => [across(x, point[0]), down(y, point[1])];
  const places = line.map(place);
  const chart = svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    xAxis(x),
    yAxis(y),
  );
  chart.append(polyline("guide", guide.map(place)), polyline("curve", places));
  if (isDotted) chart.append(...places.map(dot));
  if (mark) chart.append(dot(place(mark)));
  if (!line.length) return chart;

  chart.setAttribute("role", "slider");
  chart.setAttribute("tabindex", 0);
  chart.setAttribute("aria-label", `${y.title} against ${title ?? x.title}`);
  chart.setAttribute("aria-valuemin", 0);
  chart.setAttribute("aria-valuemax", line.length - 1);
  const texts = line.map((point) => `${y.title} ${y.exact(point[1])} at ${x.exact(point[0])}`);
  const home = mark ? line.indexOf(mark) : 0;
  return [chart, addReadout(chart, places, texts, home)];
}
