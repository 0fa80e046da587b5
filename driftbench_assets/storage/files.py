"""Names for the files of the store."""

import re

from driftbench_assets.hashing import text_digest


def safe_name(text: str) -> str:
    """A readable file name for any text. The hash keeps names apart, also where letter case is ignored."""
    return f"{re.sub(r'[^A-Za-z0-9_.~-]+', '_', text)[:80].lstrip('.') or 'all'}-{text_digest(text)[:8]}"
