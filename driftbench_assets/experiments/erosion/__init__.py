"""Does an assistant lose its context and its rules over a long chat?

This level has its settings, cells, tables and steps. The folders have the logic, as plain functions.
"""
