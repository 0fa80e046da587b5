"""Four axes in two dimensions: model, temperature and arm form a cell, crossed with the embedder."""

import dagster as dg

from driftbench_assets.study.cells import make_key
from driftbench_assets.study.settings import Study
from driftbench_assets.workflow.steps import Axis


def partitions_of(axis: Axis, study: Study) -> "dg.PartitionsDefinition | None":
    dimensions = {}
    if axis.unit:
        keys = dict.fromkeys(getattr(partition, axis.unit) for partition in axis.partitions(study))
        dimensions[axis.unit] = dg.StaticPartitionsDefinition(list(keys))
    if axis.by_embedder:
        dimensions["embedder"] = dg.StaticPartitionsDefinition([make_key(name) for name in study.embedders])
    return (
        dg.MultiPartitionsDefinition(dimensions)
        if len(dimensions) == 2
        else next(iter(dimensions.values()), None)
    )


def mapping_between(upstream: Axis, downstream: Axis, study: Study) -> dg.PartitionMapping | None:
    """None leaves it to Dagster: the same partition, or all of them."""
    if upstream is downstream or Axis.NONE in (upstream, downstream):
        return None
    if upstream is Axis.EMBEDDER:
        return dg.MultiToSingleDimensionPartitionMapping("embedder")
    if upstream.unit == downstream.unit:
        return dg.MultiToSingleDimensionPartitionMapping(upstream.unit)
    cohorts = dg.StaticPartitionMapping({str(p.cell): str(p.cohort) for p in upstream.partitions(study)})
    if not downstream.by_embedder:
        return cohorts
    return dg.MultiPartitionMapping(
        {
            "cell": dg.DimensionPartitionMapping("cohort", cohorts),
            "embedder": dg.DimensionPartitionMapping("embedder", dg.IdentityPartitionMapping()),
        }
    )


def can_map(upstream: Axis, downstream: Axis) -> bool:
    """Dagster has no mapping from cells to cohort × embedder. Such an edge runs through the margins."""
    return (upstream, downstream) != (Axis.EROSION_CELL, Axis.EROSION_COHORT_EMBEDDER)
