"""The `driftbench` commands. They parse arguments and print; the logic lies below."""
