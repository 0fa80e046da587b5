"""The checks that every paid step declares. `llm.reply_checks` makes them."""

from driftbench_assets.engine.step import Check

REPLY_CHECKS = (
    Check("output_limit_kept", "No reply is longer than `max_tokens`.", blocking=False),
    Check("one_served_model", "One model served the whole cell.", blocking=False),
    Check("one_endpoint", "One endpoint served the whole cell.", blocking=False),
)
