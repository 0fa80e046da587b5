"""Searches texts for a user's regular expression, under a time limit.

Nothing can interrupt `re` outside the main thread, and other engines read patterns differently. So this
file is also the script of a child process, which searches with `re` and ends itself if a text takes too long.
"""

import atexit
import faulthandler
import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

SECONDS_PER_TEXT = 5.0
REMEDY = r"Remove any repeat inside a repeat: write `[\w\s]+`, not `(\w+\s?)+`."
Span = tuple[int, int]

_one_at_a_time = threading.Lock()


class SlowPatternError(Exception):
    def __init__(self, index: int) -> None:
        super().__init__(f"took more than {SECONDS_PER_TEXT:g} seconds")
        self.index = index
        """Which of the texts."""


def search(pattern: str, texts: Sequence[str]) -> list[Span | None]:
    """Where `re.search` finds the pattern in each text."""
    return [next(iter(spans), None) for spans in find_all(pattern, texts, most=1)]


def find_all(pattern: str, texts: Sequence[str], most: int | None = None) -> list[list[Span]]:
    """Where `re.finditer` finds it."""
    with _one_at_a_time:
        child = _child()
        assert child.stdin and child.stdout
        try:
            print(json.dumps([pattern, list(texts), SECONDS_PER_TEXT, most]), file=child.stdin, flush=True)
            spans: list[list[Span]] = []
            for index in range(len(texts)):
                if not (line := child.stdout.readline()):
                    raise SlowPatternError(index)
                ends = list(map(int, line.split()))
                spans.append(list(zip(ends[::2], ends[1::2], strict=True)))
        except BaseException:  # Unread answers would be taken for those of the next search.
            _stop()
            raise
        return spans


@cache
def _child() -> subprocess.Popen[str]:
    # In a session of its own, so that a Ctrl-C which ends it is never read as a slow pattern.
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    )


@atexit.register
def _stop() -> None:
    if _child.cache_info().currsize:
        with suppress(BrokenPipeError), _child() as child:
            child.kill()
        _child.cache_clear()


def _serve() -> None:
    for request in sys.stdin:
        pattern, texts, seconds, most = json.loads(request)
        compiled, renew_at = re.compile(pattern), 0.0
        for text in texts:
            # Setting the timer starts a thread, which costs more than most searches.
            if time.monotonic() >= renew_at:
                faulthandler.dump_traceback_later(1.1 * seconds, exit=True)
                renew_at = time.monotonic() + 0.1 * seconds
            print(
                *(end for match in islice(compiled.finditer(text), most) for end in match.span()), flush=True
            )
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve()
