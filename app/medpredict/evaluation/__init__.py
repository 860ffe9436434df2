"""External validation: compare risks with outcomes, reach a verdict, and report it."""
