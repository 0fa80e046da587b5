"""A study of a log with a file for each day."""

import json
from datetime import date, timedelta

NO_REFUND = {"name": "no_refund", "must_not_contain": ["refund"]}
FIRST = date(2026, 11, 1)


def key(number):
    return f"production~{FIRST + timedelta(number)}"


def write_days(lab, numbers, chats=4, breaking=1, timed=True):
    """All in one file, which is named after the first."""
    lines = []
    for number in numbers:
        for n in range(chats):
            reply = "You get a refund." if n < breaking else "Let me look."
            said = [("user", f"Where is order {number}-{n}?"), ("assistant", reply)]
            chat = {"id": f"{number}-{n}", "messages": [{"role": r, "content": text} for r, text in said]}
            lines.append(
                json.dumps(chat | ({"time": f"{FIRST + timedelta(number)}T12:00:00Z"} if timed else {}))
            )
    (lab.folder / "logs").mkdir(exist_ok=True)
    (path := lab.folder / "logs" / f"{numbers[0]:03}.jsonl").write_text("\n".join(lines) + "\n")
    return path


def with_daily_log(lab, days, **each_day):
    for number in range(days):
        write_days(lab, [number], **each_day)
    lab.study["erosion"] = {
        "rules": [dict(NO_REFUND)],
        "transcripts": [{"name": "production", "path": "logs"}],
    }
    return lab
