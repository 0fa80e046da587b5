"""`draft`: from a policy to proposed rules."""
