"""All that the erosion experiment adds to the findings and the report."""

from driftbench_assets.experiments.erosion.report import methods, rule_sections, sections
from driftbench_assets.experiments.erosion.report.findings import erosion_findings
from driftbench_assets.experiments.erosion.report.robustness import robustness
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.study_sections import statuses

_CAPTIONS = {
    "trajectory": "Margin by turn. The higher it is, the closer the replies are to the institution's "
    "documents, relative to the generic ones.",
    "last_turn": "Each session's margin at the last turn, on the primary embedder.",
    "small_multiples": "The main effects under every embedder. Only the primary one can be confirmatory.",
    "specification_curve": "The mixed model under each choice of specification. Its intervals are too narrow "
    "when turns are correlated, so no verdict rests on them.",
    "umap": "Documents and replies on a UMAP. It shows neighbourhoods; its distances and axes mean nothing.",
    "compliance": "House-rule compliance by turn.",
    "reminders": "What each way of repeating the context keeps of the margin, against the tokens it takes.",
}
_OBSERVATIONAL = "Recorded chats are observational: a trend in them does not show its cause."
_STATUSES = "Erosion: a cut-off reply is scored as it stands, and a refused or empty one is left out"


def erosion_chapter(tables: Tables) -> Chapter:
    return Chapter(
        findings=list(erosion_findings(tables)),
        caveats=[_OBSERVATIONAL] if "observational" in tables["erosion_verdicts"]["scope"] else [],
        terms=sections.terms(tables),
        captions=_CAPTIONS,
        main_gates=("centroid_distance", "shuffled_distance", "probe_accuracy"),
        results={
            "Erosion": sections.results(tables),
            "House rules": rule_sections.house_rules(tables),
            "Reminders": rule_sections.reminders(tables),
            "Robustness": robustness(tables),
        },
        statuses=statuses(_STATUSES, tables["erosion_turns"], "arm"),
        examples={"Example transcripts": sections.transcripts(tables)},
        methods=[methods.design(tables), methods.recorded_chats(tables)],
        result_tables=("erosion_verdicts", "erosion_results", "erosion_compliance", "erosion_reminders"),
    )
