"""How tables are declared, stored as partition files, and published as a DuckDB snapshot.

Only the tables that every study has are declared here. An experiment declares its own.
"""
