"""Verdicts for every score: whether it falls over a chat, from which turn, and how the arms differ."""
