"""`/predict/{model}` and `/predict/{model}/batch`."""
