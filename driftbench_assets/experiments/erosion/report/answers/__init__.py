"""The erosion experiment's answers in everyday words. No sentence says more than its verdict."""
