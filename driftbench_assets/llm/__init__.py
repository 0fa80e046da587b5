"""Calling models: requests, the ledger, the budget and retries."""
