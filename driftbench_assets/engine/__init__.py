"""Brings a study up to date, whatever its experiments are. It imports neither Dagster nor an experiment.

From the bottom: `partitions`, `workspace`, `shaping`, `step` and `experiment` define what an experiment is
made of. `staleness`, `tables` and `graph` say where a study stands. The rest schedule, make and report work.
"""
