"""What one experiment adds to the findings and the report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from driftbench_assets.report.answers import Answer
from driftbench_assets.report.document import Block, Finding
from driftbench_assets.report.trust import Meaning

Sections = Mapping[str, Iterable[Block]]
"""By title. A section with no blocks is left out."""


@dataclass(frozen=True)
class Chapter:
    findings: list[Finding] = field(default_factory=list)
    """The estimates and their intervals, in sentences."""
    answers: list[Answer] = field(default_factory=list)
    """The same for a reader who knows no statistics, the most pressing first."""
    warnings: Mapping[str, Meaning] = field(default_factory=dict)
    """By the name of each check that can warn."""
    caveats: list[str] = field(default_factory=list)
    """Sentences that close the findings."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What the words of the findings and the tables mean."""
    captions: Mapping[str, str] = field(default_factory=dict)
    """By the figure's name, in the order to show them."""
    main_gates: tuple[str, ...] = ()
    """Gates that say what the results are worth, and so are shown even when they pass."""
    results: Sections = field(default_factory=dict)
    robustness: Sections = field(default_factory=dict)
    """Further analyses, on which no verdict rests."""
    statuses: Iterable[Block] = ()
    """Its part of "Refusals and cut-offs"."""
    examples: Sections = field(default_factory=dict)
    methods: Iterable[Iterable[str]] = ()
    """Paragraphs, each as its sentences."""
    result_tables: tuple[str, ...] = ()
    """For report.json. Their size must depend on the design, and not on the number of replies."""
