"""A document: the text of each kind of file that can hold one, and cutting it into passages."""

import io
import logging
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import TEXT_ENCODINGS, clean_text, read_text

DOCUMENT_SUFFIXES = (".txt", ".md", ".markdown", ".html", ".htm", ".pdf", ".docx")
# chardet follows a page's <meta charset> only where that encoding is a candidate. Latin-1 is left out
# because pages that declare it are Windows-1252 in practice.
_DECLARED_ENCODINGS = (
    *TEXT_ENCODINGS,
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)),
    *(f"iso8859-{part}" for part in (2, 5, 7, 8, 9, 13, 15)),
    *("koi8-r", "koi8-u", "shift_jis", "euc-jp", "euc-kr", "gb18030", "big5"),
)
_HTML_NOT_TEXT = ("title", "script", "style", "noscript", "template", "nav", "svg")
_HTML_BLOCKS = re.compile(
    "^(p|div|h[1-6]|li|d[dt]|tr|table|section|article|main|aside|header|footer|blockquote|pre|figcaption|hr)$"
)
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"


@dataclass(frozen=True)
class CorpusDocument:
    name: str
    text: str
    source: str
    licence: str | None = None
    fetched_at: datetime | None = None


def read_document(path: Path) -> str:
    match path.suffix.lower():
        case ".pdf":
            return pdf_text(limits.read_bytes(path), str(path))
        case ".docx":
            return _word_text(path)
        case ".html" | ".htm":
            return _html_text(path)
        case _:
            return read_text(path).strip()


def pdf_text(content: bytes, origin: str) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # It logs every flaw that it works around.
    with limits.parser_errors(origin, "PDF"):
        return _paragraphs([page.extract_text() for page in pypdf.PdfReader(io.BytesIO(content)).pages])


def _word_text(path: Path) -> str:
    import docx

    with limits.parser_errors(path, "Word file"):
        body = docx.Document(limits.open_office_file(path)).element.body
    # Word keeps a second copy of text boxes and of moved text.
    for copy in list(body.iter(_WORD_FALLBACK, f"{_WORD}moveFrom", f"{_WORD}del")):
        copy.clear()
    # `Document.paragraphs` would miss tables, content controls and tracked insertions.
    pieces = [
        "\n\n" if element.tag == f"{_WORD}p" else element.text
        for element in body.iter(f"{_WORD}p", f"{_WORD}r")
    ]
    return _paragraphs("".join(pieces).split("\n\n"))


def _html_text(path: Path) -> str:
    from bs4 import BeautifulSoup
    from bs4.dammit import EncodingDetector

    declared = EncodingDetector.find_declared_encoding(limits.read_bytes(path), is_html=True)
    encodings = TEXT_ENCODINGS if declared in (None, "utf-8", "utf8") else _DECLARED_ENCODINGS
    with limits.parser_errors(path, "web page"):
        page = BeautifulSoup(read_text(path, encodings), "html.parser")
    for tag in page.find_all(lambda tag: tag.name in _HTML_NOT_TEXT or tag.has_attr("hidden")):
        tag.extract()
    # NUL marks the end of a paragraph, since `read_text` leaves none in the text.
    for names, gap in ((_HTML_BLOCKS, "\0"), (["br", "td", "th"], " ")):
        for tag in page.find_all(names):
            tag.insert(0, gap)
            tag.append(gap)
    return _paragraphs([" ".join(block.split()) for block in page.get_text().split("\0")])


def _paragraphs(blocks: list[str]) -> str:
    return clean_text("\n\n".join(block.strip() for block in blocks if block.strip()))


_SHORTEST = 100
_LONGEST = 2000
# Coarsest first: paragraphs and headings, lines, sentences, words, then anywhere (unspaced scripts).
_BOUNDS = (
    r"\n\s*\n|\n(?=#{1,6} |==)",
    r"\n",
    r"[.!?…][\"”’)]?\s+|[。！？]",
    r"\s+",
    rf"(?s).{{{_SHORTEST}}}",
)
_HEADING = re.compile(r"\s*(#{1,6} |==)[^\n]*\s*")


def passage_length(characters: int, wanted: int) -> int:
    """The least length of a passage. One can run to three times that, which still gives `wanted` or so."""
    return max(_SHORTEST, min(_LONGEST, characters // (2 * wanted)))


def split_passages(text: str, length: int) -> list[str]:
    """Passages of at least `length` characters, in order, that together hold all the text."""
    passages, current = [], ""
    for piece in _pieces(text, 2 * length, 0):
        current += piece
        if len(current) >= length and not _HEADING.fullmatch(piece):
            passages.append(current)
            current = ""
    if passages and len(current) < length / 2:
        passages[-1] += current
    else:
        passages.append(current)
    return [passage.strip() for passage in passages if passage.strip()]


def _pieces(text: str, longest: int, level: int) -> list[str]:
    if len(text) <= longest or level == len(_BOUNDS):
        return [text]
    cuts = [bound.end() for bound in re.finditer(_BOUNDS[level], text)]
    parts = (text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True))
    return [piece for part in parts if part for piece in _pieces(part, longest, level + 1)]
