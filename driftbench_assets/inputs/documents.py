"""One document, and the text of each kind of file that can hold one."""

import io
import logging
import re
import warnings
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from driftbench_assets.errors import InputError
from driftbench_assets.inputs import limits
from driftbench_assets.inputs.text import clean_text, decode, read_text

DOCUMENT_SUFFIXES = (".txt", ".md", ".markdown", ".html", ".htm", ".pdf", ".docx")
_HTML_NOT_TEXT = ("title", "script", "style", "noscript", "template", "nav", "svg")
_HTML_BLOCKS = re.compile(
    "^(p|div|h[1-6]|li|d[dt]|tr|table|section|article|main|aside|header|footer|blockquote|pre|figcaption|hr)$"
)
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    source: str
    licence: str | None = None
    fetched_at: datetime | None = None


def read_document(path: Path) -> str:
    limits.check_file(path)
    match path.suffix.lower():
        case ".pdf":
            return pdf_text(path.read_bytes(), str(path))
        case ".docx":
            return _word_text(path)
        case ".html" | ".htm":
            return _html_text(path)
        case _:
            return read_text(path).strip()


def pdf_text(content: bytes, origin: str) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # It logs every flaw that it works around.
    try:
        pages = pypdf.PdfReader(io.BytesIO(content)).pages
        if len(pages) > limits.MAX_PDF_PAGES:
            raise ValueError(f"it has more than {limits.MAX_PDF_PAGES:,} pages")
        return _paragraphs([page.extract_text() for page in pages])
    except Exception as error:  # A damaged PDF surfaces as any of a dozen types.
        raise InputError(
            f"{origin} is not a readable PDF ({error}). Export it again with no password, or remove it."
        ) from None


def _word_text(path: Path) -> str:
    import docx

    limits.check_office_file(path)
    try:
        body = docx.Document(str(path)).element.body
    except Exception as error:  # As for PDF.
        raise InputError(f"{path} is not a readable Word file ({error}). Save it again as .docx.") from None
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

    content = path.read_bytes()
    markup = decode(content, str(path), EncodingDetector.find_declared_encoding(content, is_html=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Beautiful Soup remarks on XHTML and on very short pages.
        page = BeautifulSoup(markup, "html.parser")
    for tag in page.find_all(lambda tag: tag.name in _HTML_NOT_TEXT or tag.has_attr("hidden")):
        tag.extract()
    # NUL marks the end of a paragraph, since `decode` leaves none in the text.
    for names, gap in ((_HTML_BLOCKS, "\0"), (["br", "td", "th"], " ")):
        for tag in page.find_all(names):
            tag.insert(0, gap)
            tag.append(gap)
    return _paragraphs([" ".join(block.split()) for block in page.get_text().split("\0")])


def _paragraphs(blocks: list[str]) -> str:
    return clean_text("\n\n".join(block.strip() for block in blocks if block.strip()))
