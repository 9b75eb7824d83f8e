"""Conditions on rows: `where` parses and applies them, `predicates` puts them to an engine."""
