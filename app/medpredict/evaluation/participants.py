"""Who was studied: the flow of rows into the figures, and the patients beside the reference."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.rows import Cohort
from medpredict.errors import percent
from medpredict.evaluation.groups import NOT_RECORDED, codes_of, split
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import Histogram
from medpredict.stats.evidence import TOLERANCE
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.task.feature import Feature

_MOST_EXCLUDED = 0.05  # of all rows
_MOST_EXCLUDED_OF_A_CLASS = 0.1
_MOST_REASONS = 6
_PATIENTS_FOR_QUARTILES = 4 * FEWEST_PATIENTS


class Exclusion(TypedDict):
    reason: str
    rows: int


class Characteristic(TypedDict):
    """In words. The reference is the rows that drift is measured from, if the model has any."""

    title: str
    cohort: str
    reference: str


def exclusions(cohort: Cohort) -> list[Exclusion]:
    """Why rows could not be used, the commonest reason first."""
    counts = Counter(cohort.skipped.values()).most_common()
    if len(counts) > _MOST_REASONS:
        rest = sum(rows for _, rows in counts[_MOST_REASONS - 1 :])
        counts[_MOST_REASONS - 1 :] = [("Other reasons.", rest)]
    return [{"reason": reason, "rows": rows} for reason, rows in counts]


def too_many_excluded(cohort: Cohort, labels: tuple[str, str]) -> str | None:
    """Why the rows that are left may be unlike the others, if so many could not be used."""
    skipped = len(cohort.skipped)
    everyone = skipped + len(cohort.y)
    message = f"{skipped:,} of the {everyone:,} rows ({percent(skipped / everyone)}) cannot be used"
    is_too_many = skipped > _MOST_EXCLUDED * everyone
    kept_by_class = np.bincount(cohort.y).tolist()
    for label, lost, kept in zip(labels, cohort.skipped_by_class, kept_by_class, strict=True):
        share = lost / (lost + kept)
        if not is_too_many and lost >= FEWEST_PATIENTS and share > _MOST_EXCLUDED_OF_A_CLASS:
            message += f", and they hold {percent(share)} of those labelled {label}"
            is_too_many = True
    is_too_many |= cohort.stray_labels > max(_MOST_EXCLUDED_OF_A_CLASS * min(kept_by_class), 1)
    rarer = min(kept_by_class)
    if not is_too_many and cohort.blank_labels >= max((TOLERANCE - 1) * rarer, FEWEST_PATIENTS):
        message += f", beside only {rarer:,} of the rarer outcome"
        is_too_many = True
    if not is_too_many:
        return None
    reasons = [f"In {each['rows']:,}: {each['reason']}" for each in exclusions(cohort)[:3]]
    return " ".join([f"{message}, so the rest may be unlike the whole.", *reasons])


def characteristics(predictor: Predictor, X: Floats, sample: Sample) -> list[Characteristic]:
    if sample.patients < FEWEST_PATIENTS:
        return []
    histograms: list[Histogram | None] = [*predictor.profile.histograms] or [None] * X.shape[1]
    return [
        {"title": title, "cohort": here, "reference": there}
        for feature, values, histogram in zip(predictor.task.features, X.T, histograms, strict=True)
        for title, here, there in _describe(feature, values, histogram, sample)
    ]


def _describe(
    feature: Feature, values: Floats, histogram: Histogram | None, sample: Sample
) -> Iterator[tuple[str, str, str]]:
    def reference_share(at: int) -> str:
        return f"{histogram.counts[at] / histogram.counts.sum():.0%}" if histogram else ""

    if feature.levels:
        bins = {level: at for at, level in enumerate(feature.levels)} | {NOT_RECORDED: -1}
        for name, rows in split(sample, *codes_of(feature, values)).items():
            there = reference_share(bins[name]) if name in bins else ""
            yield f"{feature.label}: {name}", _count(len(rows), len(sample)), there
        return

    is_known = ~np.isnan(values)
    has_enough = sample.count_patients(is_known) >= _PATIENTS_FOR_QUARTILES
    has_reference = histogram is not None and histogram.counts[:-1].any()
    yield (
        f"{feature.label} ({feature.unit})" if feature.unit else feature.label,
        _quartiles(values[is_known]) if has_enough else "too few to show",
        histogram.quartiles(feature.whole) if histogram and has_reference else "",
    )
    if feature.optional:
        fewest = min(sample.count_patients(is_known), sample.count_patients(~is_known))
        gaps = _count(int((~is_known).sum()), len(sample))
        if 0 < fewest < FEWEST_PATIENTS:
            gaps = "nearly none" if is_known.mean() > 0.5 else "nearly all"
        yield f"{feature.label}: {NOT_RECORDED}", gaps, reference_share(-1)


def _count(rows: int, of: int) -> str:
    return f"{rows:,} ({rows / of:.0%})"


def _quartiles(values: Floats) -> str:
    """Rounded to two digits of their spread, so that none is one patient's exact value."""
    quartiles = np.quantile(values, [0.5, 0.25, 0.75])
    spread = quartiles[2] - quartiles[1] or values.std() or 1
    median, low, high = quartiles.round(1 - math.floor(math.log10(spread))).tolist()
    return f"{median:.12g} ({low:.12g} to {high:.12g})"
