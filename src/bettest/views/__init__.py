"""Results as terminal text and HTML."""
