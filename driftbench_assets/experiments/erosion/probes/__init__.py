"""Probes: the same questions, asked on branches of each chat at set depths, and with no context at all."""
