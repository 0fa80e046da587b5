"""Experiment 2: does the wording of an output schema change the answers?"""
