"""Calling models: requests, the ledger, the budget and retries.

Code belongs here if it holds for any call. What to ask, and what a reply means, belong to an experiment.
"""
