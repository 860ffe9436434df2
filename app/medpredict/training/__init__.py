"""From labelled rows to a predictor with its card."""
