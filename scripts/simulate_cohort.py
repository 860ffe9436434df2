"""Print a simulated, labelled diabetes cohort as CSV. No row is a real person."""

import argparse
import sys

from medpredict.bundled.simulate import simulate_csv

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="0 gives the bundled model's rows")
    parser.add_argument("--prevalence", type=float, help="default: the study's, 0.349")
    sys.stdout.buffer.write(simulate_csv(**vars(parser.parse_args())))
