"""Any table, reduced to the moments of each arm.

Start at `experiment.read_experiment`. It takes the same four steps as `archive.read_archive`:

1. Open (`loading.opened`). `sources` makes each source a `tables.SourceTable` that stays in its own
   engine, by way of `files` or `frames`. `filters` applies `where`.
2. Look (`loading.read_groups`). From the first rows, `shapes` tells rows of users from totals, and
   `columns` finds each column's role by the vocabulary in `names`. A doubt is raised as an error
   that names the option to give.
3. Reduce, to `groups.Groups`: the moments of units that share an arm, a day and a segment.
   `users` does so inside the engine, and `totals` in memory.
4. Assemble. `assembly` pools the groups into arms, finds the controls and builds the `Archive`.

The caller's options travel as a `request.Request`. `cells` and `dates` read labels, numbers and
times as people write them.
"""
