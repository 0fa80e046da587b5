"""Rules in plain language, read by a model: what the judge sees, and what is made of its answers."""
