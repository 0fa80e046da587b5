"""Bounds on size and nesting, far above real use, so that a wrong path or a damaged file fails quickly."""

import zipfile
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from driftbench_assets.errors import InputError

MEGABYTE = 2**20
MAX_FILE_BYTES = 256 * MEGABYTE
MAX_UNPACKED_BYTES = 512 * MEGABYTE
MAX_CORPUS_CHARACTERS = 500_000_000
MAX_TABLE_CELLS = 20_000_000
MAX_JSON_DEPTH = 100
MAX_FOLDER_DEPTH = 32
MAX_FOLDER_ENTRIES = 100_000
MAX_PDF_PAGES = 5_000


def check_file(path: Path) -> None:
    """Refuse anything but a readable, regular file within the size limit."""
    try:
        size = path.stat().st_size
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a file.")
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device. Save the data to a file and give its path.")
        path.open("rb").close()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its rights.") from None
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is {size // MEGABYTE} MB, and the limit is {MAX_FILE_BYTES // MEGABYTE} MB. "
            "Use a sample of it."
        )


def check_office_file(path: Path) -> None:
    """An .xlsx or .docx file is a zip archive, and `zipfile` never unpacks more than its declared sizes."""
    check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        raise InputError(
            f"{path} is damaged, has a password or is not a {path.suffix} file. "
            f"Open it and save it again as {path.suffix}, with no password."
        ) from None
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {unpacked // MEGABYTE} MB, and the limit is "
            f"{MAX_UNPACKED_BYTES // MEGABYTE} MB. Save only the part that you need."
        )


def check_cells(path: Path, cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise InputError(
            f"{path} has more than {MAX_TABLE_CELLS:,} cells. Save only the rows and columns that you need."
        )


def check_cell_counts(path: Path, counts: Iterable[int]) -> None:
    """Stop counting as soon as the sum passes the limit."""
    check_cells(path, next(filter(MAX_TABLE_CELLS.__lt__, accumulate(counts)), 0))
