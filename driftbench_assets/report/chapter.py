"""What one experiment adds to the findings and the report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from driftbench_assets.report.document import Block, Finding

Sections = Mapping[str, Iterable[Block]]
"""By title. A section with no blocks is left out."""


@dataclass(frozen=True)
class Chapter:
    findings: list[Finding] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    """Sentences that close the findings."""
    terms: Iterable[str] = ()
    """Sentences that explain the findings' words, in the report."""
    captions: Mapping[str, str] = field(default_factory=dict)
    """By the figure's name, in the order to show them."""
    main_gates: tuple[str, ...] = ()
    """Gates that say what the results are worth, and so are shown even when they pass."""
    results: Sections = field(default_factory=dict)
    statuses: Iterable[Block] = ()
    """Its part of "Refusals and cut-offs"."""
    examples: Sections = field(default_factory=dict)
    methods: Iterable[Iterable[str]] = ()
    """Paragraphs, each as its sentences."""
    result_tables: tuple[str, ...] = ()
    """For report.json. Their size must depend on the design, and not on the number of replies."""
