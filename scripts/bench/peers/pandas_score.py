"""Score a CSV file as an analyst would: python pandas_score.py MODEL IN OUT."""

import sys

import joblib
import pandas as pd

if __name__ == "__main__":
    model, table = joblib.load(sys.argv[1]), pd.read_csv(sys.argv[2])
    table["probability"] = model.predict_proba(table.iloc[:, :8].to_numpy())[:, 1]
    table["prediction"] = table["probability"] >= 0.5
    table.to_csv(sys.argv[3], index=False)
