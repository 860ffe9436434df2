"""HTTP itself: bodies and their limits, keys, queries, queues, replies and refusals."""
