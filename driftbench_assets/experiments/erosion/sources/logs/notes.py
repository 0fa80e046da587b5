"""What was left out of a log or changed in it, counted by cause, since a log may hold thousands of chats."""

from collections import Counter, defaultdict

from driftbench_assets.masking import head

_EXAMPLES = 3


class Notes:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._chats: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, cause: str, chat: str, count: int = 1) -> None:
        self._counts[cause] += count
        examples = self._chats[cause]
        if len(examples) <= _EXAMPLES and chat not in examples:
            examples.append(chat)

    def lines(self) -> list[str]:
        lines = []
        for cause, chats in sorted(self._chats.items(), key=lambda item: not item[0].startswith("WARNING")):
            shown = [repr(head(chat, 60)) for chat in chats[:_EXAMPLES]] + ["…"] * (len(chats) > _EXAMPLES)
            lines.append(f"{cause}: {self._counts[cause]:,} ({', '.join(shown)}).")
        return lines
