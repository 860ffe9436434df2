"""What a service records about its work: metrics, drift counts and the audit log."""

from collections import Counter

Series = tuple[str, ...]  # the name of a metric, then the values of its labels
Counts = Counter[Series]
