"""An evaluation's plots, as SVG. Their colours and lines are in report.css."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from medpredict.evaluation.evaluate import Evaluation
from medpredict.stats.evidence import TOLERANCE
from medpredict.stats.intervals import Figure
from medpredict.tables.dates import period_number

Point = tuple[float, float]

_LEFT, _TOP, _SIDE = 52, 10, 230  # the square within the axes
_WIDTH, _HEIGHT = 300, 282
_NAMES, _SCALE, _LINE = 250, 340, 19  # of a forest plot: its two widths, and each line's height
_LONGEST_NAME = 38


class _Plot:
    """A square plot whose x axis starts at 0."""

    def __init__(self, x_top: float, y_top: float, y_bottom: float = 0) -> None:
        self._right, self._top, self._bottom = x_top, y_top, y_bottom
        self._marks: list[str] = []

    def draw(self, style: str, points: Iterable[Point], shape: str = "polyline") -> None:
        places = " ".join(f"{self._to_x(x):.1f},{self._to_y(y):.1f}" for x, y in points)
        self._marks.append(f'<{shape} class="{style}" points="{places}"/>')

    def dot(self, x: float, y: float) -> None:
        self._marks.append(f'<circle cx="{self._to_x(x):.1f}" cy="{self._to_y(y):.1f}" r="4"/>')

    def svg(
        self, title: str, x_title: str, y_title: str, names: Mapping[float, str] | None = None
    ) -> str:
        """`names` replace the numbers on the x axis."""
        names = names or {x: f"{x:g}" for x in _ticks(0, self._right)}
        axes = []
        for x, name in names.items():
            at = _LEFT + self._to_x(x)
            axes.append(f'<path class="grid" d="M{at:.1f} {_TOP}v{_SIDE}"/>')
            axes.append(
                f'<text x="{at:.1f}" y="{_TOP + _SIDE + 15}" class="middle">{escape(name)}</text>'
            )
        for y in _ticks(self._bottom, self._top):
            at = _TOP + self._to_y(y)
            axes.append(f'<path class="grid" d="M{_LEFT} {at:.1f}h{_SIDE}"/>')
            axes.append(f'<text x="{_LEFT - 5}" y="{at + 4:.1f}" class="end">{y:g}</text>')
        middle = _SIDE / 2
        return (
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
            f"{''.join(axes)}"
            f'<text x="{_LEFT + middle}" y="{_HEIGHT - 8}" class="middle">{x_title}</text>'
            f'<text transform="translate(11 {_TOP + middle}) rotate(-90)" class="middle">'
            f"{y_title}</text>"
            # An inner svg cuts off whatever leaves the square.
            f'<svg x="{_LEFT}" y="{_TOP}" width="{_SIDE}" height="{_SIDE}">'
            f"{''.join(self._marks)}</svg></svg>"
        )

    def _to_x(self, x: float) -> float:
        return _SIDE * x / self._right

    def _to_y(self, y: float) -> float:
        depth = (self._top - y) / (self._top - self._bottom)
        return _SIDE * min(depth, 11)  # Points far below the square are clipped anyway.


def calibration_plot(result: Evaluation) -> str:
    curve = result["calibration_curve"]
    fitted = _points(curve, "predicted", "observed")
    top = _round_up(max(map(max, fitted)))
    plot = _Plot(top, top)
    lower, upper = _points(curve, "predicted", "low"), _points(curve, "predicted", "high")
    plot.draw("band", lower + upper[::-1], "polygon")
    plot.draw("guide", [(0, 0), (top, top)])
    plot.draw("model", fitted)
    return plot.svg("Calibration curve", "Predicted risk", "Observed risk")


def decision_plot(result: Evaluation) -> str:
    curve, prevalence = result["decision_curve"], result["observed_rate"]
    right = _round_up(max(2 * result["threshold"], 3 * prevalence))
    model = _points(curve, "threshold", "net_benefit")
    lowest = min((benefit for threshold, benefit in model if threshold <= right), default=0)
    bottom = max(min(1.15 * lowest, -prevalence / 5), -2 * prevalence)
    plot = _Plot(right, 1.1 * prevalence, bottom)
    plot.draw("none", [(0, 0), (1, 0)])
    plot.draw("guide", _points(curve, "threshold", "treat_all"))
    plot.draw("model", model)
    benefit = result["figures"]["net_benefit"]["value"]
    if benefit is not None:
        plot.dot(result["threshold"], benefit)
    return plot.svg("Decision curve", "Threshold", "Net benefit")


def roc_plot(result: Evaluation) -> str:
    plot, figures = _Plot(1, 1), result["figures"]
    plot.draw("guide", [(0, 0), (1, 1)])
    plot.draw("model", _points(result["roc"], "false_positive_rate", "true_positive_rate"))
    sensitivity, specificity = figures["sensitivity"]["value"], figures["specificity"]["value"]
    plot.dot(1 - (specificity or 0), sensitivity or 0)
    return plot.svg("ROC curve", "1 − specificity", "Sensitivity")


def trend_plot(by_period: Mapping[str, Figure], title: str, guide: float) -> str:
    """A figure in each period. An interval that leaves the square is cut off."""
    values = [guide, *(figure["value"] or guide for figure in by_period.values())]
    top = 1 if guide < 1 else 1.3 * max(values)
    start = min(map(period_number, by_period))
    places = {name: period_number(name) - start + 0.5 for name in by_period}
    width = max(places.values()) + 0.5
    plot = _Plot(width, top, max(min(values) - 0.2 * top, 0))
    plot.draw("guide", [(0, guide), (width, guide)])
    names: dict[float, str] = {}
    for name, figure in by_period.items():
        at = places[name]
        if figure["value"] is not None:
            plot.draw("model", [(at, figure["low"] or 0), (at, figure["high"] or top)])
            plot.dot(at, figure["value"])
        if at >= max(names, default=-width) + width / 4:  # so that they do not overlap
            names[at] = name
    return plot.svg(f"{title} over time", "Period", title, names)


def forest_plot(ratios: Sequence[tuple[str, Figure]]) -> str:
    """Each group's observed/expected with its interval, on a log scale that holds every value."""
    doublings = [math.log2(figure["value"] or 1) for _, figure in ratios]
    furthest = max(map(abs, doublings))
    reach = max(math.ceil(furthest + 0.2), 1)  # in doublings, to each side of 1

    def across(ratio: float) -> float:
        offset = min(max(math.log2(ratio) / reach, -1), 1)
        return round(_NAMES + _SCALE * (offset + 1) / 2, 1)

    bottom, left, right = _LINE * len(ratios), across(1 / TOLERANCE), across(TOLERANCE)
    marks = [f'<path class="band" d="M{left} 0V{bottom}H{right}V0z"/>']
    step = 1 + reach // 4
    for power in range(-(reach // step) * step, reach + 1, step):
        tick = 2.0**power
        style = "none" if tick == 1 else "grid"
        marks.append(f'<path class="{style}" d="M{across(tick)} 0V{bottom}"/>')
        marks.append(f'<text x="{across(tick)}" y="{bottom + 14}" class="middle">{tick:.3g}</text>')
    for at, (name, figure) in enumerate(ratios):
        y = _LINE * (at + 0.5)
        value, low, high = figure["value"], figure["low"], figure["high"]
        shown = name if len(name) <= _LONGEST_NAME else f"{name[:18]}…{name[-19:]}"
        marks.append(f'<text x="{_NAMES - 10}" y="{y + 4}" class="end">{escape(shown)}</text>')
        if value and low and high:
            marks.append(f'<path class="model" d="M{across(low)} {y}H{across(high)}"/>')
            marks.append(f'<circle cx="{across(value)}" cy="{y}" r="3.5"/>')
        else:
            marks.append(f'<text x="{_NAMES + 4}" y="{y + 4}">no cases</text>')
    size = f"0 0 {_NAMES + _SCALE + 12} {bottom + 20}"
    title = "Observed/expected in each group"
    return f'<svg viewBox="{size}" role="img" aria-label="{title}">{"".join(marks)}</svg>'


def _points(curve: Iterable[Mapping[str, Any]], x: str, y: str) -> list[Point]:
    return [(point[x], point[y]) for point in curve]


def _round_up(value: float) -> float:
    return next((top for top in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5) if value <= top), 1.0)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that divide the range into at most 6 steps."""
    span = high - low
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if span <= 6.01 * unit * size)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [round(at * step, 10) for at in range(first, last + 1)]
