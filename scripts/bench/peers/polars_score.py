"""Score a file as fast as a script can, with no checks: python polars_score.py MODEL IN OUT.

The model is a forest in ONNX, or the weights of a logistic regression with its intercept last.
"""

import sys

import numpy as np
import polars as pl

if __name__ == "__main__":
    model, is_csv = sys.argv[1], sys.argv[2].endswith(".csv")
    table = pl.read_csv(sys.argv[2]) if is_csv else pl.read_parquet(sys.argv[2])
    if model.endswith(".onnx"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        rows = table[:, :8].to_numpy().astype(np.float32)
        session = onnxruntime.InferenceSession(model, options)
        probability = session.run(["probabilities"], {"X": rows})[0][:, 1]
    else:
        weights = np.load(model)
        log_odds = table.to_numpy() @ weights[:-1] + weights[-1]
        probability = 1 / (1 + np.exp(-log_odds))
    scored = table.with_columns(probability=probability, prediction=probability >= 0.5)
    write = scored.write_csv if is_csv else scored.write_parquet
    write(sys.argv[3])
