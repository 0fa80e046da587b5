"""Turning replies into numbers: the `Scorer` type, the house rules and the margin with its corpora."""
