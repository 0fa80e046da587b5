"""The study file and its preregistration lock."""
