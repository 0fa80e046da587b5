"""The experiments. Each folder holds all of one, and none imports another."""
