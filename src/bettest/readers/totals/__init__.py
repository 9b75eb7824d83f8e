"""Tables of totals, which are small enough to be read in memory.

`figures` picks the columns, and `metrics` parses each metric's `rows`. `grouping.group_totals` then
drops `summaries`, and asks `repeats` whether an arm's rows may be added: `series` judges those that
differ in their date, and `breakdowns` those that differ in a label.
"""
