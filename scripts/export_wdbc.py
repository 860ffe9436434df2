"""Export the Breast Cancer Wisconsin (Diagnostic) data from scikit-learn, with labels as words."""

import csv
from pathlib import Path

from sklearn.datasets import load_breast_cancer

from medpredict import bundled
from scripts.tasks import TASKS

if __name__ == "__main__":
    task, data = TASKS["breast-cancer"], load_breast_cancer()
    path = Path(bundled.__file__).parent / "data/breast-cancer.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*task.names, "diagnosis"])
        for values, target in zip(data.data.tolist(), data.target, strict=True):
            writer.writerow([*values, data.target_names[target]])
