"""The exact and the normal methods, and the distributions that they return."""
