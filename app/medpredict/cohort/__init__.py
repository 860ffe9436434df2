"""Labelled rows: their outcomes, patients and follow-up, and the risks that came with them."""
