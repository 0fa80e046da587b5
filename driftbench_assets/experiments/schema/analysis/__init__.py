"""Distributions of answers, their divergence and accuracy, and the verdicts."""
