"""The lock file, its enforcement, deviations from it, and the roles that it gives to results."""
