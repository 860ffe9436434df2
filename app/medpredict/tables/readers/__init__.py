"""One reader for each format. Each gives rows of cells, and knows nothing of a task."""
