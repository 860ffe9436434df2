"""Read the files that people have, and write them back scored.

Four rules hold. Valid CSV is read as RFC 4180 says. A file's own names win over position.
Every sheet and row is scored, failed or listed as left out. A cell is "not measured" only if it
really is empty or says so.

- `delimited`, `xlsx`, `memory`: the input as a `source` of rows of cells
- `header`, `layout`, `positions`: which row is the header, and which column is which feature
- `numbers`, `labels`: what a cell means
- `table`: all of that, as blocks of checked rows; `plain` is its quick way through clean lines
- `scoring`, `csv_writer`, `xlsx_writer`: those blocks scored, and written
"""

MAX_UNPACKED_BYTES = 128 << 20
