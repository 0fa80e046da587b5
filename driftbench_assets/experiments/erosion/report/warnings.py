"""What each of the erosion experiment's warnings means for its results."""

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
