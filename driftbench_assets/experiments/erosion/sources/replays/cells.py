"""The cells of the replays, and which of them `compare` can pair."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from driftbench_assets.engine.partitions import Axis
from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.cells import ErosionCell
from driftbench_assets.experiments.erosion.settings import ErosionReplay, erosion_of
from driftbench_assets.study.loading import did_you_mean, repeated
from driftbench_assets.study.settings import StudySettings

ARM = "replayed"
Side = Literal["recorded", "candidate"]


@dataclass(frozen=True, kw_only=True)
class ReplayCell(ErosionCell):
    """`model` is the replay's name."""

    replay: ErosionReplay
    side: Side = "candidate"
    """Whose messages `compare` reads."""

    @property
    def name(self) -> str:
        return self.model if self.side == "candidate" else self.replay.chats

    @property
    def models(self) -> tuple[str, ...]:
        return (self.replay.model, *filter(None, [self.summariser]))

    @property
    def is_arm(self) -> bool:
        return False

    @property
    def units(self) -> str:
        return "replayed chats"


def replay_cells(study: StudySettings) -> list[ReplayCell]:
    erosion = erosion_of(study)
    return [
        ReplayCell(r.name, float(r.temperature), ARM, summariser=erosion.summariser(r.arm, r.model), replay=r)
        for r in erosion.replays
    ]


def step_cells(study: StudySettings) -> list[ReplayCell]:
    return [cell for cell in replay_cells(study) if "steps" in cell.replay.asks]


def probed_cells(study: StudySettings) -> list[ReplayCell]:
    return [cell for cell in replay_cells(study) if "probes" in cell.replay.asks]


def shared_asks(base: ReplayCell, new: ReplayCell) -> set[str]:
    """A log has the steps' recorded messages, but was never asked the probes."""
    shared = set[str](base.replay.asks).intersection(new.replay.asks)
    return shared & {"steps"} if "recorded" in (base.side, new.side) else shared


def contradictions(study: StudySettings) -> Iterator[str]:
    erosion = erosion_of(study)
    logs, names = [chats.name for chats in erosion.transcripts], [replay.name for replay in erosion.replays]
    for name in repeated([*{*study.models, *logs}, *names]):
        yield f"the replay `{name}` is named like a model, recorded chats or another replay. Rename it."
    for replay in (replay for replay in erosion.replays if replay.chats not in logs):
        yield (
            f"the replay `{replay.name}` needs the chats `{replay.chats}`, which [[erosion.transcripts]] "
            f"lacks. {did_you_mean(replay.chats, logs)}"
        )
    for replay in erosion.replays:
        if replay.tools and replay.model in study.models and study.models[replay.model].is_application:
            yield f"the replay `{replay.name}` calls an application, which has its own tools. Remove `tools`."


def compared_cells(study: StudySettings, base: str, new: str) -> tuple[ReplayCell, ReplayCell] | None:
    """None if neither name is a replay's."""
    cells = {cell.model: cell for cell in replay_cells(study)}
    if not (named := [cells[name] for name in (base, new) if name in cells]):
        for cell in cells.values():
            if {base, new} == {cell.replay.chats, cell.replay.model}:
                raise InputError(f"Name the replay, not its model: compare {cell.replay.chats} {cell.model}")
        return None
    log = named[0].replay.chats
    choices = {log: replace(named[0], side="recorded")}
    choices |= {name: cell for name, cell in cells.items() if cell.replay.chats == log}
    if base not in choices or new not in choices:
        raise InputError(
            f"`{named[0].model}` is a replay of `{log}`, so it compares only with `{log}` or with another "
            "replay of those chats."
        )
    if not shared_asks(choices[base], choices[new]):
        raise InputError(
            f"`{base}` and `{new}` were not asked the same. Replies to probes compare only between two "
            'replays that both have asks = ["probes"], so replay the old model too.'
        )
    return choices[base], choices[new]


BY_REPLAY = Axis(step_cells, "cell")
