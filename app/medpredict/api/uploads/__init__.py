"""The routes that take a file: to score it, or to evaluate a model on it."""
