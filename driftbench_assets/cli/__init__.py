"""The `driftbench` commands. They parse arguments, call `api` and print.

Whatever a Python caller would need too belongs in `api` or a lower package.
"""
