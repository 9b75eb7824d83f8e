"""Tables of totals, which are small enough to be read in memory."""
