"""Read the files that people have, and write them back scored.

- `delimited`, `xlsx`, `memory`: bytes to rows of cells
- `header`, `layout`: which row is the header, and which column is which feature
- `numbers`, `labels`: what a cell means
- `table`: all of that, as blocks of checked rows
- `scoring`, `output`: those blocks scored, and as CSV
"""

MAX_UNPACKED_BYTES = 128 << 20
