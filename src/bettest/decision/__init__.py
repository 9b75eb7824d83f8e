"""The one way from posteriors to verdicts and findings, for every task."""
