"""Statistics and verdicts of the erosion experiment. `catalogue` lists the analyses."""
