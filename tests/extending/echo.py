"""A toy experiment: does a model repeat a word when it is asked to?"""

from dataclasses import dataclass
from typing import ClassVar

from driftbench_assets.engine.experiment import Experiment, Measure
from driftbench_assets.engine.partitions import Axis
from driftbench_assets.engine.step import ModelCalls, PlannedCall, Result, Step
from driftbench_assets.llm.types import Call, Message, Request
from driftbench_assets.report.chapter import Chapter
from driftbench_assets.report.document import Finding
from driftbench_assets.storage.common_tables import CALL_ID, MODEL
from driftbench_assets.storage.declaration import Column, Table
from driftbench_assets.study.cells import Cell
from driftbench_assets.study.settings import Section

ECHOES = Table(
    "echoes",
    "One row per model and word.",
    key=(MODEL, Column("word", "VARCHAR", "The word to repeat.")),
    values=(Column("repeated", "BOOLEAN", "Whether the reply holds it."), CALL_ID),
)


class EchoSettings(Section):
    models: list[str]
    words: list[str]


@dataclass(frozen=True)
class EchoCell(Cell):
    experiment = "echo"
    condition = "plain"
    model: str
    temperature: float = 1.0
    confirmatory: bool = False


def cells(study):
    return [EchoCell(model) for model in study.section("echo", EchoSettings).models]


def words(workspace):
    return workspace.study.section("echo", EchoSettings).words


def calls(workspace, partition):
    requests = {word: Request((Message("user", f"Say {word}."),), 1.0, 20) for word in words(workspace)}
    return [Call(partition.model, partition.key, "plain", *each) for each in requests.items()]


async def ask(work, asker):
    return await asker.ask_many(calls(work.workspace, work.partition))


def missing(workspace, partition, replay):
    return [PlannedCall(call) for call in calls(workspace, partition) if not replay.recorded(call)]


@Step(
    group="echo",
    version=1,
    axis=Axis(cells, "cell"),
    tables=(ECHOES,),
    calls=ModelCalls("ask_for_echoes", ask, missing),
)
def echoes(work):
    """Whether the model repeats each word."""
    rows = (
        {
            "model": work.partition.model,
            "word": word,
            "repeated": word in reply.text,
            "call_id": reply.call_id,
        }
        for word, reply in zip(words(work.workspace), work.replay(ask), strict=True)
    )
    return Result({ECHOES.name: ECHOES.frame(rows)})


class Echo(Experiment):
    name = "echo"
    settings = EchoSettings
    measures: ClassVar = {"repeated": Measure(0.1, is_share=True)}

    def steps(self, study):
        return [echoes]

    def cells(self, study):
        return cells(study)

    def measurements(self, study, tables, cell):
        return {
            ("repeated", None): dict(tables["echoes"].filter(model=cell.model)["word", "repeated"].rows())
        }

    def chapter(self, tables):
        return Chapter([Finding("Echoes", [f"{tables['echoes']['repeated'].sum()} words came back."])])
