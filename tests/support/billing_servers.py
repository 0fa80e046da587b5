"""Stand-ins that bill in full but report usage in other ways, and whose batches are cancelled or queued."""

import json
import random
from dataclasses import replace

from tests.support import stand_in_wire as wire
from tests.support.stand_in import Answer, StandIn


def _openai(prompt, output, total=None, **details):
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": total} | details


# By API: from the prompt's tokens, the visible output's and the reasoning's, to the fields that count them.
REPORTS = {
    "openai": {
        "honest": lambda p, o, r: _openai(p, o, p + o),
        "ignores max_tokens": lambda p, o, r: _openai(p, o + r, p + o + r),
        "reasoning in the total": lambda p, o, r: _openai(p, o, p + o + r),
        "reasoning in the details": lambda p, o, r: _openai(
            p, o, p + o + r, completion_tokens_details={"reasoning_tokens": r}
        ),
        "zeros": lambda p, o, r: _openai(0, 0, 0),
        "missing": lambda p, o, r: None,
        "no output": lambda p, o, r: {"prompt_tokens": p},
        "zero output": lambda p, o, r: _openai(p, 0, p),
        "no prompt": lambda p, o, r: {"completion_tokens": o},
        "only a total": lambda p, o, r: {"total_tokens": p + o},
        "uncached": lambda p, o, r: _openai(5, o, 5 + o),
    },
    "anthropic": {
        "zeros": lambda p, o, r: {"input_tokens": 0, "output_tokens": 0},
        "ignores max_tokens": lambda p, o, r: {"input_tokens": p, "output_tokens": o + r},
    },
    "ollama": {
        "zeros": lambda p, o, r: {"prompt_eval_count": 0, "eval_count": 0},
        "missing": lambda p, o, r: {},
        "no prompt": lambda p, o, r: {"eval_count": o},
        "uncached": lambda p, o, r: {"prompt_eval_count": 5, "eval_count": o},
        "ignores max_tokens": lambda p, o, r: {"prompt_eval_count": p, "eval_count": o + r},
    },
}


class Reporting(StandIn):
    """Every reply runs to `max_tokens`. Where the way's name says so, 600 to 1,000 tokens come on top."""

    def __init__(self, way, **settings):
        super().__init__(self._reported, **settings)
        self.way, self._lengths = way, random.Random(0)

    def _reported(self, seen):
        reasons = "reasoning" in self.way or "ignores" in self.way
        reasoning = self._lengths.randint(600, 1000) if reasons else 0
        prompt = sum(4 + wire.tokens(text) for _, text in seen.messages)
        answer = Answer("Fine.", input_tokens=prompt, output_tokens=seen.max_tokens + reasoning)
        counts = REPORTS[seen.api][self.way](prompt, seen.max_tokens, reasoning)
        raw = {name: part for name, part in wire.reply_body(seen, answer).items() if "eval_count" not in name}
        return replace(answer, raw=raw | (counts if seen.api == "ollama" else {"usage": counts}))


class Cancelling(StandIn):
    """Its first batch is cancelled after two requests."""

    def _batch_result(self, api, custom_id, body, headers):
        if len(self.batches) > 1 or self.billed_calls < 2:
            return super()._batch_result(api, custom_id, body, headers)
        if api == "anthropic":
            return False, {"custom_id": custom_id, "result": {"type": "canceled"}}
        return False, {"custom_id": custom_id, "response": None, "error": {"code": "batch_cancelled"}}

    def _describe(self, name):
        described = super()._describe(name)
        if name == "batch_0" and described.get("status") == "completed":
            described["status"] = "cancelled"
        return described


class Queueing(StandIn):
    """OpenAI with room for `room` queued requests. An accepted batch ends at its third poll."""

    def __init__(self, room):
        super().__init__()
        self.room, self._polls_left = room, {}

    async def _upload(self, request):
        await request.post()  # read first, so that uploads side by side get different names
        return await super()._upload(request)

    async def _submit(self, request):
        lines = self._files[json.loads(await request.read())["input_file_id"]].splitlines()
        queued = sum(self.batches[name]["size"] for name, left in self._polls_left.items() if left > 0)
        self.batches_to_fail = int(queued + len(lines) > self.room)
        self._polls_left[f"batch_{len(self.batches)}"] = 0 if self.batches_to_fail else 3
        return await super()._submit(request)

    async def _poll(self, request):
        self._polls_left[request.match_info["id"]] -= 1
        return await super()._poll(request)

    def _describe(self, name):
        described = super()._describe(name)
        if described["status"] == "failed":
            return described | {"errors": {"data": [{"code": "token_limit_exceeded", "message": "Full."}]}}
        return described | ({"status": "in_progress"} if self._polls_left[name] > 0 else {})
