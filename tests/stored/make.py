"""Stores a small study, with a cell on every hosted protocol, as this release writes it."""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.support.lab import Lab
from tests.support.stand_in import StandIn


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(name):
    with StandIn() as server, tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder) / "study", server).with_erosion().with_schema(runs=[])
        lab.study["erosion"]["runs"][0]["arms"] += ["control_filler", "system"]
        lab.study["models"] |= {"b": lab.model("anthropic"), "c": lab.model("ollama")}
        lab.study["schema"]["runs"] = [{"model": model, "temperature": 1.0, "samples": 2} for model in "abc"]
        lab.cli("lock")
        lab.study["alpha"] = 0.1
        lab.cli("lock", "--amend", "Before any call.")
        lab.cli("run")
        for rebuilt in ("dagster", "embeddings", "figures"):
            shutil.rmtree(lab.warehouse / rebuilt)
        for report in lab.warehouse.glob("report.*"):
            report.unlink()
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "x:xz") as archive:
            archive.add(lab.folder, ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
