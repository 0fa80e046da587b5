"""Numbers as people write them: either decimal mark, grouped thousands, any minus sign."""

import math
import re
import unicodedata

MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "–", "—", "."})
_SIGNS = str.maketrans(dict.fromkeys("−–‐‑", "-") | dict.fromkeys("\xa0\u202f\u2009'’", " "))
_GROUPED = r"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
_FORMS = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED.format(mark=' ')}|{_GROUPED.format(mark=f'[{group}]')})"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}


def readings(text: str) -> dict[str, float]:
    """The finite value of `text` under each decimal mark that fits it: `1,234` has two, `abc` none."""
    if not text.isascii() and unicodedata.east_asian_width(text[-1]) == "F":
        text = unicodedata.normalize("NFKC", text)  # Only for full-width digits: it would turn 10² into 102.
    text = text.translate(_SIGNS).strip()
    values = {
        decimal: float(text.replace(" ", "").replace(group, "").replace(decimal, "."))
        for decimal, group in (".,", ",.")
        if _FORMS[decimal].fullmatch(text)
    }
    return {decimal: value for decimal, value in values.items() if math.isfinite(value)}
