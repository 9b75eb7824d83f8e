"""Rows of users and events, which are reduced inside the engine that holds them.

`roles` picks the columns. `grouping.group_users` then has `units` combine each user's rows,
`assignments` join any events, and `sums` add up every metric in one query. `unit_counts` and
`outcomes` check what comes back.
"""
