"""The words of a schema, and which of them count as giving its meaning away."""

import re
from collections.abc import Iterable

from driftbench_assets.experiments.schema.variants.normal_form import BOUNDS, FORMATS, walk
from driftbench_assets.llm.types import Json
from driftbench_assets.masking import mask

QUOTE_LENGTH = 160
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_PLACEHOLDER = re.compile(r"\bOPTION_[A-Z]+\b")
_REGEX_SYNTAX = re.compile(r"\\[pP]\{\w+\}|\\.|\[(?:\\.|[^\]])*\]")

_STOP_WORDS = """about after all also an and any are as at be because been before between both but by can
could did do does each for from had has have he her here him his how if in into is it its just least may me
more most must my no none nor not of off on once one only or other our out over own per same she should since
so some such than that the their them then there these they this those through to too under until up us very
was we were what when where whether which while who why will with within without would yes you your"""
_KEYWORDS = """type object array string integer number boolean null true false properties required items enum
const anyOf additionalProperties description title default schema"""
# All that DriftBench itself says to a model. These words are sent whatever the baseline is.
_OWN_WORDS = "json field fields option optional answer value characters"


def _split(text: str) -> set[str]:
    found = re.findall(r"[^\W\d_]+", _CAMEL_HUMP.sub(" ", _PLACEHOLDER.sub(" ", text)))
    return {word.casefold() for word in found if len(word) > 1 or not word.isascii()}


_NEUTRAL = _split(" ".join((_STOP_WORDS, _KEYWORDS, _OWN_WORDS, *BOUNDS, *FORMATS)))


def content_words(text: str) -> set[str]:
    return _split(text) - _NEUTRAL


def schema_words(schema: Json) -> set[str]:
    """From names, values and descriptions."""
    texts: list[str] = []
    for _, node in walk(schema):
        texts += [*node.get("properties", ()), node.get("description", "")]
        texts += [value for value in node.get("enum", ()) if isinstance(value, str)]
    return content_words(" ".join(texts))


def measured_words(schema: Json) -> set[str]:
    """Those of the enum and bool fields, and of the objects and lists around them."""
    nodes = list(walk(schema))
    measured = [path for path, node in nodes if "enum" in node or node.get("type") == "boolean"]
    around = {path[:end] for path in measured for end in range(len(path) + 1)}
    texts = [
        str(text)
        for path, node in nodes
        if path in around
        for text in (*path, node.get("description", ""), *node.get("enum", ()))
    ]
    return content_words(" ".join(texts))


def pattern_words(schema: Json) -> dict[str, set[str]]:
    """What patterns spell out, by field. Every variant sends them."""
    found: dict[str, set[str]] = {}
    for path, node in walk(schema):
        if words := content_words(_REGEX_SYNTAX.sub(" ", node.get("pattern", ""))):
            found.setdefault(".".join(path), set()).update(words)
    return found


def quoted_prompts(schema: Json, texts: Iterable[str]) -> int:
    """How many prompts a description quotes, masked or not. A very short one may stand there by chance."""
    described = " ".join(word for _, node in walk(schema) for word in node.get("description", "").split())
    lines = (" ".join(text.split()) for text in texts if described)
    forms = ((line, mask(line)) if "[" in described else (line,) for line in lines)
    return sum(any(len(form) >= 20 and form[:QUOTE_LENGTH] in described for form in own) for own in forms)
