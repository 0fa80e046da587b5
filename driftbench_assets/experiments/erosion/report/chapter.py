"""All that the erosion experiment adds to the findings and the report."""

from itertools import chain

from driftbench_assets.experiments.erosion.report import methods, probe_sections, rule_sections, sections
from driftbench_assets.experiments.erosion.report import simulated_user as user_report
from driftbench_assets.experiments.erosion.report.answers.ranking import erosion_answers
from driftbench_assets.experiments.erosion.report.captions import captions
from driftbench_assets.experiments.erosion.report.findings import erosion_findings
from driftbench_assets.experiments.erosion.report.fix_section import fixes
from driftbench_assets.experiments.erosion.report.reminder_section import reminders
from driftbench_assets.experiments.erosion.report.robustness import robustness
from driftbench_assets.experiments.erosion.report.rule_findings import rule_caveats
from driftbench_assets.experiments.erosion.report.standings import standings
from driftbench_assets.experiments.erosion.report.warnings import WARNINGS
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.study_sections import statuses

_OBSERVATIONAL = "Recorded chats are observational: a trend in them does not show its cause."
_STATUSES = "Erosion: a cut-off reply is scored as it stands, and a refused or empty one is left out"


def erosion_chapter(tables: Tables) -> Chapter:
    found = standings(tables)
    findings = list(erosion_findings(tables, found))
    recorded = findings and tables["erosion_turns"]["temperature"].has_nulls()
    return Chapter(
        findings=[*findings, *user_report.findings(tables)],
        answers=erosion_answers(tables, found),
        warnings=WARNINGS,
        caveats=[
            *rule_caveats(tables, found),
            *user_report.caveats(tables),
            *([_OBSERVATIONAL] if recorded else []),
        ],
        terms=sections.terms(tables),
        captions=captions(tables, found),
        main_gates=("centroid_distance", "shuffled_distance", "probe_accuracy"),
        results={
            "Probes": probe_sections.probes(tables),
            "House rules": rule_sections.house_rules(tables, found),
            "Each fix against the others": fixes(tables),
            "Likeness to your documents": chain(
                sections.results(tables), rule_sections.rules_against_margin(tables)
            ),
            "Reminders": reminders(tables),
            "The simulated user": user_report.conduct(tables),
        },
        robustness={
            "The tests of DriftBench-SE": sections.source_tests(tables),
            "Robustness": robustness(tables),
        },
        statuses=chain(statuses(_STATUSES, tables["erosion_turns"], "arm"), probe_sections.repeats(tables)),
        examples={"Example transcripts": sections.transcripts(tables)},
        methods=[
            methods.design(tables),
            user_report.methods(tables),
            methods.recorded_chats(tables),
            methods.rules(tables),
            methods.probes(tables),
        ],
        result_tables=(
            "erosion_score_verdicts",
            "erosion_score_means",
            "erosion_retention",
            "erosion_fixes",
            "erosion_fix_checks",
            "erosion_judge_agreement",
            "erosion_verdicts",
            "erosion_results",
            "erosion_compliance",
            "erosion_reminders",
        ),
    )
