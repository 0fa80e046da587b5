"""All that the erosion experiment adds to the findings and the report."""

from itertools import chain

from driftbench_assets.experiments.erosion.report import methods, probe_sections, rule_sections, sections
from driftbench_assets.experiments.erosion.report import simulated_user as user_report
from driftbench_assets.experiments.erosion.report.answers.ranking import erosion_answers
from driftbench_assets.experiments.erosion.report.figures.captions import captions
from driftbench_assets.experiments.erosion.report.findings import erosion_findings
from driftbench_assets.experiments.erosion.report.fixes import fix_tables, reminders
from driftbench_assets.experiments.erosion.report.robustness import robustness
from driftbench_assets.experiments.erosion.report.rule_findings import rule_caveats
from driftbench_assets.experiments.erosion.report.standings import standings
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.selection import Tables
from driftbench_assets.report.study_sections import statuses
from driftbench_assets.report.trust import Gravity, Meaning

_SLIGHT = {
    "quotations_found": "the judge often misquotes the replies. Its verdicts count, but spot-check them.",
    "labels_correct_verdicts": "people's labels are not used yet, so judged rules rest on the judge alone.",
    "centroid_distance": "a cross-check finds your documents too like generic ones. No finding needs it.",
    "probe_accuracy": "a cross-check confuses your documents with generic ones. No finding needs it.",
}
_HIDING = {
    "chats_do_not_loop": "some chats repeat themselves. That can hide a problem, but does not invent one.",
    "user_does_not_loop": "the simulated user often repeats itself, so the chats are easier than real ones.",
    "user_answers_usable": "the simulated user often failed to write, so some chats may be cut short.",
}
_DOUBTFUL = {
    "variance_preflight": "the chats may be near copies, which makes every finding look surer than it is. "
    "Vary the order of the questions, or raise the temperature.",
    "history_kept": "the server may have dropped early messages, which would look like forgetting. "
    "Check its context length.",
    "statuses_balanced": "some set-ups had more refused or cut-off replies than others, which alone could "
    "explain a difference between them. Read those replies.",
    "judgments_valid": "the judge often gave no usable answer, so judged rules rest on part of the chats. "
    "Use a stronger judge.",
    "embedder_reads_text": "some text could not be read for likeness. Rules are unaffected; for likeness, "
    "use an embedder that knows the language.",
    "shuffled_distance": "your documents differ from the generic ones no more than by chance. Rules are "
    "unaffected; for likeness, use documents that differ more.",
    "user_keeps_role": "the simulated user often left its role, so the chats are unlike real ones. "
    "Use a stronger model as the user.",
    "chats_differ": "many chats are copies of each other, which makes every finding look surer than it is. "
    "Give the simulated user more goals.",
    "chat_lengths_balanced": "chats are longer in some set-ups, which alone could explain a difference "
    "between them.",
}
WARNINGS = {
    name: Meaning(gravity, text)
    for gravity, texts in (
        (Gravity.SLIGHT, _SLIGHT),
        (Gravity.HIDING, _HIDING),
        (Gravity.DOUBTFUL, _DOUBTFUL),
    )
    for name, text in texts.items()
}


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
            "Each fix against the others": fix_tables(tables),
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
