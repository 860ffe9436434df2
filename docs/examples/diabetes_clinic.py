"""Print a simulated clinic's patients as CSV, for the guides. No row is a real person.

About 10% develop diabetes within five years, which is far fewer than in the Pima study.
"""

import argparse
import csv
import io
import sys

import numpy as np

from medpredict.bundled.simulate import simulate_csv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=2000)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--follow-up", action="store_true", help="let some patients leave early")
options = parser.parse_args()

rng = np.random.default_rng([options.seed, 1])
table = simulate_csv(options.rows, options.seed, prevalence=0.1).decode()
patients = list(csv.DictReader(io.StringIO(table)))

for number, patient in enumerate(patients):
    patient["patient_id"] = f"P{options.seed}-{number}"
    patient["site"] = rng.choice(["north", "south"])
    vendor_log_odds = -5.3 + 0.025 * float(patient["glucose"])
    patient["vendor_risk"] = round(1 / (1 + np.exp(-vendor_log_odds)), 3)
    if options.follow_up:
        onset = rng.uniform(0, 5) if patient["outcome"] == "diabetes" else np.inf
        last_seen = min(rng.exponential(15), 6)
        patient["years"] = round(min(onset, last_seen), 3)
        patient["outcome"] = "diabetes" if onset <= last_seen else "no_diabetes"

writer = csv.DictWriter(sys.stdout, patients[0].keys(), lineterminator="\n")
writer.writeheader()
writer.writerows(patients)
