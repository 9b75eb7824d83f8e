"""Several metrics of one experiment, and one verdict over them."""
