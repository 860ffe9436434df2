"""Fit a scikit-learn pipeline to study.csv, and write model.onnx and risks.csv beside it."""

from pathlib import Path

import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

study = pd.read_csv("study.csv", dtype={"age": "float32", "systolic": "float32"})
rows = study[["age", "systolic", "smoker"]]
columns = make_column_transformer(
    (StandardScaler(), ["age", "systolic"]), (OneHotEncoder(), ["smoker"])
)
pipeline = make_pipeline(columns, LogisticRegression()).fit(rows, study["cvd"])

# With a ColumnTransformer, to_onnx needs a frame. Otherwise, give it a float32 array.
Path("model.onnx").write_bytes(to_onnx(pipeline, rows[:1]).SerializeToString())

# Column 1 of predict_proba must be the disease: see pipeline.classes_.
rows.assign(risk=pipeline.predict_proba(rows)[:, 1]).to_csv("risks.csv", index=False)
invented = pd.DataFrame([{"age": 70, "systolic": 160, "smoker": "yes"}])
print(f"A smoker of 70: {pipeline.predict_proba(invented)[0, 1]:.2f}")
