"""Score the rows that a live model has answered with its shadow too, and count how they differ.

The shadow runs on a thread of its own, so nothing that it does can change or fail a reply. Only the
audit log waits for it, and only briefly.
"""

import logging
import math
import threading
from collections import Counter, deque
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring import Counts
from medpredict.monitoring.drift import STEP

log = logging.getLogger(__name__)

_LONGEST_WAIT = 0.1  # seconds for which a reply may wait for the shadow's part of its audit lines
_PAUSE_SECONDS = 5  # After such a wait has timed out, no reply waits for this long.
_GATHER_SECONDS = 0.05  # Rows that nobody waits for are scored together, which costs far less.
# Past either of these limits on the backlog, new rows are skipped.
_MOST_VALUES_WAITING = 10_000_000
_MOST_SCORINGS_WAITING = 20_000
_SCORINGS_COUNTED_AT_ONCE = 256
_RESULTS = "compared", "refused", "skipped", "newly_flagged", "no_longer_flagged"


class Scoring(NamedTuple):
    """Some answers of the live model, and the shadow's risks for the same rows."""

    live: Predictions
    threshold: float  # the shadow's own, unless the caller gave one
    risks: Future[Floats]  # NaN where it gives none; cancelled if the rows were skipped
    deadline: float  # until which a reply may wait for the risks


class Shadow:
    """A shadow model beside its live model, in one worker."""

    def __init__(self, predictor: Predictor, live: Predictor) -> None:
        self.predictor, self.live = predictor, live
        self._labels = live.name, predictor.version, live.version
        self._lock = threading.Lock()
        self._unscored: list[Scoring] = []
        self._values_waiting = 0
        self._is_running, self._is_awaited = False, threading.Event()
        self._paused_until = 0.0
        self._uncounted: deque[Scoring] = deque()
        self._held, self._shown = Counter[str](), Counter[str]()

    def submit(self, live: Predictions, is_awaited: bool) -> Scoring:
        """Queue the rows for the shadow's thread. If they are awaited, it starts at once."""
        threshold = live.threshold if live.is_threshold_given else self.predictor.threshold
        scoring = Scoring(live, threshold, Future(), monotonic() + _LONGEST_WAIT)
        with self._lock:
            is_full = self._values_waiting > _MOST_VALUES_WAITING
            if is_full or len(self._unscored) > _MOST_SCORINGS_WAITING:
                scoring.risks.cancel()
                return scoring
            self._unscored.append(scoring)
            self._values_waiting += live.X.size
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="shadow", daemon=True).start()
        if is_awaited:
            self._is_awaited.set()
        return scoring

    def wait_for_answers(self, scoring: Scoring) -> list[dict[str, Any]]:
        """Each row's part of its audit line. This blocks, at most until the scoring's deadline."""
        if monotonic() > self._paused_until:
            try:
                scoring.risks.result(scoring.deadline - monotonic())
            except (TimeoutError, CancelledError):
                self._paused_until = monotonic() + _PAUSE_SECONDS
        if scoring.risks.cancel():  # It succeeds unless the risks are there.
            skipped = {"model_version": self.predictor.version, "reasons": ["skipped"]}
            return [skipped] * len(scoring.live)
        return [self._answer(risk, scoring.threshold) for risk in scoring.risks.result().tolist()]

    def _answer(self, risk: float, threshold: float) -> dict[str, Any]:
        if math.isnan(risk):
            return {"model_version": self.predictor.version, "reasons": ["bad_row"]}
        return {
            "model_version": self.predictor.version,
            "threshold": threshold,
            "probability": risk,
            "prediction": self.live.task.labels[risk >= threshold],
        }

    def count(self, scoring: Scoring) -> None:
        """Count a scoring when it ends. Call this only for live answers that are sent."""
        scoring.risks.add_done_callback(lambda _: self._uncounted.append(scoring))
        if len(self._uncounted) >= _SCORINGS_COUNTED_AT_ONCE:
            self._tally()

    def counters(self) -> Counts:
        self._tally()
        counters = Counts()
        for name in _RESULTS:
            counters["shadow_rows", *self._labels, name] = self._shown[name]
        for name in ("up", "down"):
            counters["shadow_difference_ppb", *self._labels, name] = self._shown[name]
        return counters

    def compare(self, totals: Counts) -> dict[str, Any]:
        """Report how the shadow differs from the live model, from all workers' counts."""
        rows = {name: totals["shadow_rows", *self._labels, name] for name in _RESULTS}
        up = totals["shadow_difference_ppb", *self._labels, "up"] / 1e9
        down = totals["shadow_difference_ppb", *self._labels, "down"] / 1e9
        compared = rows.pop("compared")
        return {
            "model": self.live.name,
            "model_version": self.predictor.version,
            "live_version": self.live.version,
            "rows": compared,
            **rows,
            "mean_difference": (up - down) / compared if compared else None,
            "mean_absolute_difference": (up + down) / compared if compared else None,
        }

    def _run(self) -> None:
        while scorings := self._take():
            wanted = [each for each in scorings if not each.risks.cancelled()]
            if not wanted:
                continue
            risks = self._score(np.concatenate([each.live.X for each in wanted]))
            for scoring in wanted:
                rows = len(scoring.live)
                with suppress(InvalidStateError):  # Its request has stopped waiting.
                    scoring.risks.set_result(risks[:rows])
                risks = risks[rows:]

    def _take(self) -> list[Scoring]:
        """Take the backlog. If there is none, the thread must end."""
        self._is_awaited.wait(_GATHER_SECONDS)
        self._is_awaited.clear()
        with self._lock:
            scorings, self._unscored, self._values_waiting = self._unscored, [], 0
            self._is_running = bool(scorings)
        return scorings

    def _score(self, X: Floats) -> Floats:
        task, risks = self.predictor.task, np.full(len(X), np.nan)
        try:
            X = task.mark_missing(X)
            is_good = ~task.rules.faults(X).any(axis=1)
            risks[is_good] = self.predictor.probability(X[is_good])
        except Exception as error:  # Its message could quote a patient's value.
            log.error("shadow failed", extra={"model": task.name, "error": type(error).__name__})
        return risks

    def _tally(self) -> None:
        """Count the scorings that have ended. For privacy, the counts are shown only in steps."""
        with self._lock:
            held, scored = self._held, []
            while self._uncounted:
                scoring = self._uncounted.popleft()
                if scoring.risks.cancelled():
                    held["skipped"] += len(scoring.live)
                else:
                    scored.append(scoring)
            if scored:
                held.update(_differences(scored))
            if held["compared"] >= STEP:
                self._shown.update(held)
                held.clear()
            for name in ("refused", "skipped"):
                if held[name] >= STEP:
                    self._shown[name] += held.pop(name)


def _differences(scorings: list[Scoring]) -> dict[str, int]:
    """The changes in risk are summed in parts per billion, since the counters are integers."""
    risks = np.concatenate([each.risks.result() for each in scorings])
    live_risks = np.concatenate([each.live.probability for each in scorings])
    was_flagged = np.concatenate([each.live.positive for each in scorings])
    sizes = [len(each.live) for each in scorings]
    thresholds = np.repeat([each.threshold for each in scorings], sizes)
    change = risks - live_risks
    return {
        "compared": int(np.isfinite(risks).sum()),
        "refused": int(np.isnan(risks).sum()),
        "newly_flagged": int(np.sum(~was_flagged & (risks >= thresholds))),
        "no_longer_flagged": int(np.sum(was_flagged & (risks < thresholds))),
        "up": round(1e9 * change[change > 0].sum()),
        "down": round(-1e9 * change[change < 0].sum()),
    }
