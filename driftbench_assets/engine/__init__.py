"""Brings a study up to date, whatever its experiments are.

It defines `Experiment` and `Step`, and owns staleness, the scheduler, model calls in waves, `plan` and
`compare`. It imports neither Dagster nor an experiment.
"""
