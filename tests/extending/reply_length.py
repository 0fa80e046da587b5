from driftbench_assets import Scorer, Turn


class ReplyLength(Scorer):
    name = "reply_length"
    bound = 5.0  # A change of fewer words does not matter.

    def score_turn(self, turn: Turn) -> float:
        return len(turn.reply.split())
