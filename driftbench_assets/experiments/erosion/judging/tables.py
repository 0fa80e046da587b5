"""The judge's answers."""
