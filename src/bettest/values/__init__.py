"""Distributions, priors, rules, metrics and options: what every other layer speaks in."""
