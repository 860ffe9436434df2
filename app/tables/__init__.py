"""Read the files that people have, and write them back scored.

text, workbook   bytes to rows of cells
layout, numbers  which column is which feature, and what number a cell holds
table            all of that, as blocks of checked rows
labels, output   the label column for training; the scored CSV
"""
