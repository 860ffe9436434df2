"""The predictor, which owns everything that an answer depends on, and the file that stores it."""
