"""PyMC models: the builders of the built-in ones, and draws from a user's own."""
