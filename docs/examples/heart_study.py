"""Print a simulated study of cardiovascular disease as CSV. No row is a real person.

`cvd` is 1 for an event within ten years. `stent` is a treatment that follows some events.
"""

import argparse
import csv
import sys

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=2000)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

rng, rows = np.random.default_rng(options.seed), options.rows
age = rng.integers(30, 75, rows)
cholesterol = rng.normal(210, 35, rows).clip(110, 400).astype(int)
hdl = rng.normal(50, 12, rows).clip(20, 110).astype(int)
systolic = rng.normal(105 + age / 2, 15).clip(90, 210).astype(int)
male, treated, smoker, diabetes = (rng.random(rows) < share for share in (0.5, 0.2, 0.3, 0.1))

log_odds = -9.6 + 0.06 * age + 0.005 * cholesterol - 0.02 * hdl + 0.028 * systolic
log_odds += 0.6 * male + 0.3 * treated + 0.7 * smoker + 0.7 * diabetes
cvd = rng.random(rows) < 1 / (1 + np.exp(-log_odds))
stent = cvd & (rng.random(rows) < 0.5)

columns = {
    "patient_id": [f"P{options.seed}-{number}" for number in range(rows)],
    "sex": np.where(male, "male", "female"),
    "age": age,
    "cholesterol": cholesterol,
    "hdl": hdl,
    "systolic": systolic,
    "treated": np.where(treated, "yes", "no"),
    "smoker": np.where(smoker, "yes", "no"),
    "diabetes": np.where(diabetes, "yes", "no"),
    "stent": np.where(stent, "yes", "no"),
    "cvd": cvd.astype(int),
}
writer = csv.writer(sys.stdout, lineterminator="\n")
writer.writerow(columns)
writer.writerows(zip(*columns.values(), strict=True))
