"""The `python` provider: the user's own application, called as a function."""
