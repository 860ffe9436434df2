"""Score the rows that a live model has answered with its shadow too, and count how they differ.

The shadow runs on a thread of its own, so nothing that it does can change or fail a reply. Only the
audit log waits for it, and only briefly.
"""

import logging
import math
import threading
from collections import Counter, deque
from concurrent.futures import Future, InvalidStateError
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

_LONGEST_WAIT = 0.1  # seconds, for which a request may wait for the shadow's part of its lines
_REST_SECONDS = 5  # after such a wait was in vain, no request waits for so long
_GATHER_SECONDS = 0.05  # rows that nobody waits for are scored together, which costs far less
_MOST_VALUES_WAITING = 10_000_000
_MOST_TRIALS_WAITING = 20_000
_TRIALS_COUNTED_AT_ONCE = 256
_ROWS = "compared", "refused", "skipped", "newly_flagged", "no_longer_flagged"


class Trial(NamedTuple):
    """Some answers of the live model, and the shadow's risks for their rows."""

    live: Predictions
    risks: Future[Floats]  # NaN where it gives none; cancelled if the rows were skipped


class Shadow:
    """One pair of versions, in one worker."""

    def __init__(self, predictor: Predictor, live: Predictor) -> None:
        self.predictor, self.live = predictor, live
        self._labels = live.name, predictor.version, live.version
        self._lock = threading.Lock()
        self._unscored: list[Trial] = []
        self._values_waiting = 0
        self._is_running, self._is_wanted = False, threading.Event()
        self._rests_until = 0.0
        self._uncounted: deque[Trial] = deque()
        self._held, self._shown = Counter[str](), Counter[str]()

    def submit(self, predictions: Predictions, is_awaited: bool) -> Trial:
        trial = Trial(predictions, Future())
        with self._lock:
            is_full = self._values_waiting > _MOST_VALUES_WAITING
            if is_full or len(self._unscored) > _MOST_TRIALS_WAITING:
                trial.risks.cancel()
                return trial
            self._unscored.append(trial)
            self._values_waiting += predictions.X.size
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="shadow", daemon=True).start()
        if is_awaited:
            self._is_wanted.set()
        return trial

    @property
    def patience(self) -> float:
        """The seconds for which to wait for a trial."""
        return _LONGEST_WAIT if monotonic() > self._rests_until else 0

    def answers(self, trial: Trial) -> list[dict[str, Any]]:
        """Each row's part of its audit line. It waits for nothing."""
        version = {"model_version": self.predictor.version}
        if trial.risks.cancel():  # It succeeds unless the risks are there.
            if self.patience:
                self._rests_until = monotonic() + _REST_SECONDS
            return [version | {"reasons": ["skipped"]}] * len(trial.live)
        threshold, labels = self._threshold(trial.live), self.live.task.labels
        return [
            version | {"reasons": ["bad_row"]}
            if math.isnan(risk)
            else {
                **version,
                "threshold": threshold,
                "probability": risk,
                "prediction": labels[risk >= threshold],
            }
            for risk in trial.risks.result().tolist()
        ]

    def count(self, trial: Trial) -> None:
        """Once the live answers are sent, the trial counts, as soon as it has ended."""
        trial.risks.add_done_callback(lambda _: self._uncounted.append(trial))
        if len(self._uncounted) >= _TRIALS_COUNTED_AT_ONCE:
            self._tally()

    def counters(self) -> Counts:
        self._tally()
        counters = Counts()
        for name in _ROWS:
            counters["shadow_rows", *self._labels, name] = self._shown[name]
        for name in ("up", "down"):
            counters["shadow_difference_ppb", *self._labels, name] = self._shown[name]
        return counters

    def compare(self, totals: Counts) -> dict[str, Any]:
        """From all workers' counts."""
        rows = {name: totals["shadow_rows", *self._labels, name] for name in _ROWS}
        up, down = (
            totals["shadow_difference_ppb", *self._labels, way] / 1e9 for way in ("up", "down")
        )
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

    def _threshold(self, live: Predictions) -> float:
        """Its own, unless the caller gave one."""
        return live.threshold if live.is_threshold_given else self.predictor.threshold

    def _run(self) -> None:
        while True:
            self._is_wanted.wait(_GATHER_SECONDS)
            self._is_wanted.clear()
            with self._lock:
                trials, self._unscored, self._values_waiting = self._unscored, [], 0
                if not trials:
                    self._is_running = False
                    return
            if trials := [trial for trial in trials if not trial.risks.cancelled()]:
                risks = self._score(np.concatenate([trial.live.X for trial in trials]))
                start = 0
                for trial in trials:
                    stop = start + len(trial.live)
                    with suppress(InvalidStateError):  # Its request has given up on it.
                        trial.risks.set_result(risks[start:stop])
                    start = stop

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
        """The counts that are shown move in steps, as those of drift do."""
        with self._lock:
            trials = [self._uncounted.popleft() for _ in range(len(self._uncounted))]
            held = self._held
            held["skipped"] += sum(len(each.live) for each in trials if each.risks.cancelled())
            if trials := [each for each in trials if not each.risks.cancelled()]:
                held.update(self._differences(trials))
            if held["compared"] >= STEP:
                self._shown.update(held)
                held.clear()
            for name in ("refused", "skipped"):
                if held[name] >= STEP:
                    self._shown[name] += held.pop(name)

    def _differences(self, trials: list[Trial]) -> dict[str, int]:
        risks = np.concatenate([each.risks.result() for each in trials])
        thresholds = np.repeat(
            [self._threshold(each.live) for each in trials], [len(each.live) for each in trials]
        )
        was_flagged = np.concatenate([each.live.positive for each in trials])
        change = risks - np.concatenate([each.live.probability for each in trials])
        return {
            "compared": int(np.isfinite(risks).sum()),
            "refused": int(np.isnan(risks).sum()),
            "newly_flagged": int((~was_flagged & (risks >= thresholds)).sum()),
            "no_longer_flagged": int((was_flagged & (risks < thresholds)).sum()),
            "up": round(1e9 * change[change > 0].sum()),
            "down": round(-1e9 * change[change < 0].sum()),
        }
