"""Does the wording of an output schema change the answers?

This level has its settings, cells, tables, prompts and steps. The folders have the rest of the logic.
"""
