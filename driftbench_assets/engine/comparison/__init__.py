"""`compare`: has a new model regressed? Each experiment gives the numbers, and this gives the verdict."""
