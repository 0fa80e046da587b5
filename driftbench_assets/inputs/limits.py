"""Refusing files that are missing, damaged or far larger than any real input."""

import gzip
import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from driftbench_assets.errors import InputError

MEGABYTE = 2**20
MAX_FILE_BYTES = 256 * MEGABYTE
MAX_LOG_BYTES = 1024 * MEGABYTE
# A sheet of MAX_TABLE_CELLS cells unpacks to more than this, so it is refused without being opened.
MAX_UNPACKED_BYTES = 512 * MEGABYTE
MAX_TABLE_CELLS = 20_000_000
MAX_JSON_DEPTH = 200  # jiter's own limit
MAX_FOLDER_ENTRIES = 100_000


class CutFileError(InputError):
    """The file stops short, as one does that is being written. All that it holds has been given."""


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES, first: int = -1) -> bytes:
    """The content of a regular file within the size limit, or its first bytes."""
    with file_errors(path):
        check_bytes(str(path), path.stat().st_size, limit)
        if not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise InputError(f"{path} is {kind}. Give the path of a file.")
        with path.open("rb") as file:
            return file.read(first)


def read_chunks(path: Path, limit: int) -> Iterator[bytes]:
    """The content a megabyte at a time. Gzip is unpacked, and measured before any of it is given."""
    if read_bytes(path, limit, first=2) != b"\x1f\x8b":
        with file_errors(path), path.open("rb") as file:
            yield from iter(lambda: file.read(MEGABYTE), b"")
        return
    with suppress(CutFileError):
        for size in accumulate(map(len, _unpacked(path))):
            check_bytes(f"{path}, unpacked,", size, limit)
    yield from _unpacked(path)


def _unpacked(path: Path) -> Iterator[bytes]:
    chunk = bytearray()
    with file_errors(path), gzip.open(path) as file:
        try:
            while part := file.read1(MEGABYTE):  # `read` would drop what it had, where the file is cut.
                chunk += part
                if len(chunk) >= MEGABYTE:
                    yield bytes(chunk)
                    chunk.clear()
        except EOFError:
            yield bytes(chunk)
            raise CutFileError(f"{path} is cut short. Compress or copy it again.") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is a damaged gzip file ({error}). Compress or copy it again.") from None
    yield bytes(chunk)


def format_suffix(path: Path) -> str:
    """`.csv` for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its rights.") from None


def check_bytes(origin: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{origin} is over the limit of {limit // MEGABYTE} MB. Save only the part you need."
        )


def open_office_file(path: Path) -> io.BytesIO:
    """An .xlsx or .docx file is a zip archive, and `zipfile` never unpacks more than its declared sizes."""
    file = io.BytesIO(read_bytes(path))
    unpacked = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
    check_bytes(f"{path}, unpacked,", unpacked, MAX_UNPACKED_BYTES)
    return file


def check_cells(path: Path, cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise InputError(
            f"{path} has more than {MAX_TABLE_CELLS:,} cells. Save only the rows and columns that you need."
        )


@contextmanager
def parser_errors(origin: object, kind: str, other: type[BaseException] = Exception) -> Iterator[None]:
    """Turn a parser's failure into a refusal, and hide its warnings about parts that it ignores."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except (Exception, other) as error:  # Each parser raises many types for a damaged file.
        raise InputError(
            f"{origin} is damaged or not a readable {kind} ({error}). Save it again, with no password."
        ) from None
