"""Read the files that people have, and write them back scored.

Four rules hold. Valid CSV is read as RFC 4180 says. A file's own names win over position.
Every sheet and row is scored, failed or listed as left out. A cell is "not measured" only if it
really is empty or says so.

Reading is a pipe: `readers/` give each `sheet` as rows of cells, `layout` finds the header and
matches the columns, and `values` parses the cells. `reading` runs them all, for `scoring` or for a
cohort.
"""

MAX_UNPACKED_BYTES = 128 << 20
MAX_PARSER_SECONDS = 30  # of processor time, for an upload
