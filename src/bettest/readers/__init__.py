"""Any table, reduced to the moments of each arm.

    files or frames -> typed columns -> schema -> one query -> cells -> archive

Names, types and options decide what a table means, and values never do. A test on the values may
only stop the read with a question, and it runs over the whole table. How a file is written (its
separator, its title, the style of its numbers and dates) may be inferred.

Start at `experiment.read_experiment`, which takes the same steps (`sources`) as
`archive.read_archive` and `past.read_past`:

1. `tables` opens each source in its own engine, by way of `files` and `text_files`.
2. `schema` says what a row is and which column plays which part, by the vocabulary in `names`.
   `measures` turns each metric into variables.
3. Inside the engine, `units` has a row a unit, from `assigned` and `events` on the times of
   `clocks`. `sums` and `quantiles` reduce those to cells. `users` runs that query, which `together`
   shares between experiments, and `questions` and `windows` check what comes back. `totals` reads
   a table of totals. Both take typed columns from `parsing` and filters from `conditions`.
4. `assembly` pools the cells into arms, finds the controls and builds the `Archive`.
"""
