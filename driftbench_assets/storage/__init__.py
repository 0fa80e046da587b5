"""Table declarations, partition files and the published DuckDB snapshot."""
