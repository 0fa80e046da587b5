"""Assets, checks, partitions and resources. The only package that imports Dagster."""
