"""The words that the report's detailed sections use, explained before the first of them."""

from collections.abc import Iterator, Mapping

from driftbench_assets.report import wording as w
from driftbench_assets.report.document import Block, grid
from driftbench_assets.report.selection import Tables


def terms(tables: Tables, own: Mapping[str, str]) -> Iterator[Block]:
    common = {
        "[−8, −2]": f"An interval: the range that holds the true value in {w.confidence(tables)} of studies.",
        "Points": "Percentage points. From 90% to 80% is a fall of 10 points.",
        "Bound": "The smallest change that matters, as the study sets it.",
        "Inconclusive": "The data show neither an effect, nor that any effect is smaller than the bound.",
        "Holm p": "How often chance alone would give a result so strong, allowing for the number of tests.",
        "Role": "Confirmatory if the test was locked in before the data, amended if that plan was changed "
        "afterwards, and otherwise exploratory.",
        "T": "The temperature: how much randomness the model was given. A cohort is one model at one T.",
    }
    rows = [{"word": word, "meaning": meaning} for word, meaning in {**own, **common}.items()]
    yield from grid("The words used from here on", rows, {"Word": "word", "Meaning": "meaning"})
