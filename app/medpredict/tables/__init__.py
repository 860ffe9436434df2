"""Read the files that people have, and write them back scored.

Four rules hold:

- Valid CSV is read as RFC 4180 says.
- Columns are matched by their names, and by their position only if the file has no header.
- Every sheet and row is scored, failed, or listed as left out.
- A value is missing only if its cell is empty or says so. A cell that cannot be read fails its row.

`readers` turn a file into the sheets that `sheet` defines, `layout` finds the header and matches
the columns, and `values` parses the cells. `reading` runs those steps. `scoring` and `writers`
then make the scored file.
"""

MAX_UNPACKED_BYTES = 128 << 20  # the default limit on what a compressed file may hold
MAX_PARSER_SECONDS = 30  # of processor time, to parse an uploaded workbook
