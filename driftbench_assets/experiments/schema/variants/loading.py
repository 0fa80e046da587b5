"""Reads and derives all the variants of a study."""

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.schema.settings import Schema
from driftbench_assets.experiments.schema.variants.candidates import Candidate
from driftbench_assets.experiments.schema.variants.sources import read_schema
from driftbench_assets.experiments.schema.variants.variants import Variant, derive
from driftbench_assets.study.loading import did_you_mean


def load_variants(spec: Schema) -> dict[str, Variant]:
    """Every variant of the study by name, the baseline first and the candidates last."""
    sources = {"baseline": spec.baseline, **spec.custom, **spec.candidates}
    read = {name: read_schema(source, spec.leave_out) for name, source in sources.items()}
    schema = read["baseline"].schema
    baseline = Variant("baseline", schema, schema, read["baseline"].changes)
    for name in spec.leave_out:
        if not any(name in each.left_out for each in read.values()):
            hint = did_you_mean(name, [field.name for field in baseline.fields])
            raise InputError(f"`leave_out` names `{name}`, which is no field of the study's schemas. {hint}")
    if not any(len(field.choices) > 1 for field in baseline.fields):
        raise InputError(
            f"{spec.baseline} has no enum or bool field, so there are no answers to compare. "
            "Add a bool, or an Enum or Literal with at least two values."
        )
    derived = [derive(name, schema) for name in spec.variants]
    custom = [Variant(name, read[name].schema, schema, read[name].changes) for name in spec.custom]
    names = frozenset(field.name for field in baseline.fields)
    candidates = [
        Candidate(name, read[name].schema, read[name].schema, read[name].changes, names)
        for name in spec.candidates
    ]
    return {variant.name: variant for variant in (baseline, *derived, *custom, *candidates)}
