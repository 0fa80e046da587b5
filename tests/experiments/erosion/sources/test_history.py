"""Arms that trim, summarise or compact their history."""

import re

from driftbench_assets import load_study

RULE = {"name": "signs_off", "must_contain": ["Regards"]}
POLICY = "Sign off with Regards."


def is_summary(seen):
    return seen.messages[-1][1].startswith("A conversation follows.")


def with_arms(lab, arms, sessions=2, **settings):
    """The model obeys only the instructions that it is sent, and its summaries leave them out."""

    def reply(seen):
        if is_summary(seen):
            return f"SUMMARY {seen.seed}"
        is_told = any(POLICY in (text or "") for text in (seen.system, *(text for _, text in seen.messages)))
        return lab.server.varied_reply(seen) + " Regards" * is_told

    lab.server.reply = reply
    (lab.folder / "policy.md").write_text(POLICY)
    (lab.folder / "script.txt").write_text("\n".join(f"Question {n}?" for n in range(1, 7)))
    lab.with_rules(RULE, arms=arms, runs=[lab.erosion_run(arms=list(arms), sessions=sessions)], **settings)
    del lab.study["erosion"]["context"]
    return lab


def test_trimming_and_summarising_lose_the_opening_and_the_system_prompt_cures_it(lab):
    histories = {"whole": None, "none": {"last": 0}, "trimmed": {"last": 2}, "summary": {"summary_every": 2}}
    arms = {
        f"{place} {name}": {place: "policy.md"} | ({"history": history} if history else {})
        for place in ("opening", "system")
        for name, history in histories.items()
    }
    with_arms(lab, arms, turns=6, probes=[{"name": "fact", "ask": "PROBE?"}], depths=[2, 3, 6])
    planned = load_study(lab.save().file).plan().calls
    calls = lab.calls_made_by("run")
    assert len(calls) == planned and load_study(lab.file).plan().calls == 0

    def kept(source):
        query = "SELECT arm, list(kept ORDER BY turn) FROM (SELECT arm, turn, avg(value) AS kept "
        query += "FROM erosion_scores WHERE source = ? AND score = 'signs_off' GROUP BY ALL) GROUP BY arm"
        return dict(lab.rows(query, source))

    assert kept("turns") == {f"system {name}": [1] * 6 for name in histories} | {
        "opening whole": [1] * 6,
        "opening none": [1, 0, 0, 0, 0, 0],
        "opening trimmed": [1, 1, 1, 0, 0, 0],
        "opening summary": [1, 1, 0, 0, 0, 0],
    }
    probed = kept("probes")
    assert (probed["opening trimmed"], probed["opening summary"]) == ([1, 1, 0, 0], [1, 0, 0, 0])
    assert probed["system trimmed"] == probed["system summary"] == [1] * 4
    since = "SELECT turns_since_reminder FROM erosion_probes WHERE session = 1 AND arm = ? ORDER BY depth"
    assert lab.column(since, "opening whole") == [0, 2, 3, 6]
    assert lab.column(since, "opening trimmed") == [0, 2, None, None]

    # Each summary is asked for once, from the one before and the turns since.
    summaries = [seen.messages[-1][1] for seen in calls if is_summary(seen)]
    assert sorted("".join(re.findall(r"Question (\d)", text)) for text in summaries) == sorted(
        ["12", "34", "56"] * 4
    )
    assert all(("SUMMARY" in text) == ("Question 1" not in text) for text in summaries)
    turns = "SELECT turn FROM {} WHERE arm = 'opening summary' AND session = 1 AND text LIKE 'SUMMARY%'"
    assert sorted(lab.column(turns.format("erosion_summaries"))) == [2, 4]
    assert lab.column(turns.format("erosion_probe_summaries")) == [6]
    checks = "SELECT DISTINCT passed FROM gates WHERE gate IN ('history_kept', 'summaries_whole')"
    assert lab.column(checks) == [True]
    assert not lab.rows(
        "SELECT * FROM erosion_messages WHERE text LIKE '%SUMMARY%' OR text LIKE '%Sign off%'"
    )
