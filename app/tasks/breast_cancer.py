"""Whether a breast mass is malignant, from the cell nuclei in a fine-needle aspirate."""

from collections.abc import Iterator

from app.ml.logistic import LogisticRecipe
from app.tasks.feature import Feature
from app.tasks.task import DATA, BundledData, Task

# Meaning, then the accepted range of the mean, the error and the worst: from a quarter of the
# data set's minimum to five times its maximum, rounded outward. The source gives no units.
_MEASURES = {
    "radius": ("distance from centre to outline", (1.7, 150), (0.027, 15), (1.9, 190)),
    "texture": ("standard deviation of grey levels", (2.4, 200), (0.09, 25), (3, 250)),
    "perimeter": ("length of the outline", (10, 950), (0.18, 110), (12, 1300)),
    "area": ("area within the outline", (35, 13000), (1.7, 2800), (46, 22000)),
    "smoothness": ("local variation in radius", (0.013, 0.82), (0.00042, 0.16), (0.017, 1.2)),
    "compactness": ("perimeter² / area − 1", (0.0048, 1.8), (0.00056, 0.68), (0.0068, 5.3)),
    "concavity": ("depth of the outline's concave parts", (0, 2.2), (0, 2), (0, 6.3)),
    "concave_points": ("number of the outline's concave parts", (0, 1.1), (0, 0.27), (0, 1.5)),
    "symmetry": ("difference between the two halves", (0.026, 1.6), (0.0019, 0.4), (0.039, 3.4)),
    "fractal_dimension": ("roughness of the outline", (0.012, 0.49), (0.00022, 0.15), (0.013, 1.1)),
}
# Name, column title, meaning, and the words that other files put before or after the measure.
_SUMMARIES = (
    ("mean_{}", "Mean", "mean over the nuclei", ("mean",)),
    ("{}_error", "Standard error", "standard error", ("error", "se", "standard error")),
    ("worst_{}", "Worst", "mean of the three largest", ("worst",)),
)


def _features() -> Iterator[Feature]:
    for column, (pattern, heading, summary, words) in enumerate(_SUMMARIES):
        for measure, (meaning, *ranges) in _MEASURES.items():
            name, row = pattern.format(measure), measure.replace("_", " ").capitalize()
            spellings = [s for word in words for s in (measure + word, word + measure)]
            yield Feature(
                name,
                name.replace("_", " ").capitalize(),
                f"{row} of the cell nuclei ({meaning}): {summary}",
                *ranges[column],
                spellings=(*spellings, f"{measure}{column + 1}"),
                grid=(row, heading),
            )


TASK = Task(
    name="breast-cancer",
    title="Breast cancer",
    features=tuple(_features()),
    labels=("benign", "malignant"),
    label_spellings=(("B",), ("M",)),
    one_is_disease=False,  # scikit-learn codes malignant as 0, most other copies as 1
    recipe=LogisticRecipe(square_root=True),
    sensitivity=0.97,
    ordered_pairs=tuple((f"mean_{measure}", f"worst_{measure}") for measure in _MEASURES),
    examples={
        "Higher risk": (
            15.1, 20.4, 98.5, 705, 0.099, 0.115, 0.105, 0.058, 0.185, 0.062,
            0.41, 1.1, 2.9, 39, 0.0062, 0.026, 0.033, 0.012, 0.018, 0.0036,
            17.6, 27.5, 116, 950, 0.138, 0.29, 0.33, 0.137, 0.3, 0.086,
        ),
        "Lower risk": (
            12.9, 18.3, 83.2, 512, 0.093, 0.085, 0.052, 0.031, 0.174, 0.062,
            0.29, 1.1, 2.0, 23, 0.0065, 0.019, 0.023, 0.0098, 0.019, 0.003,
            14.4, 24.3, 94.1, 635, 0.128, 0.2, 0.19, 0.089, 0.276, 0.079,
        ),
    },
    bundled=BundledData(
        path=DATA / "breast-cancer.csv",
        purpose="Estimates the probability that a breast mass is malignant.",
        applies_to=(
            "Masses that have already been found and sampled by fine-needle aspiration, with the "
            "nuclei measured as in the Wisconsin study."
        ),
        not_for=(
            "Screening, or measurements from other image software: 37% of the study's masses were "
            "malignant, far more than screening finds."
        ),
        origin="Breast Cancer Wisconsin (Diagnostic): 569 fine-needle aspirates, 212 malignant.",
        credit=(
            "W. H. Wolberg, W. N. Street and O. L. Mangasarian, University of Wisconsin (1995). "
            "UCI Machine Learning Repository, DOI 10.24432/C5DW2B, CC BY 4.0."
        ),
        simulated=False,
    ),
)  # fmt: skip
