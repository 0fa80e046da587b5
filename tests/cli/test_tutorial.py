"""Follows docs/tutorial.md in an empty folder, with DriftBench installed from a built wheel."""

import csv
import os
import re
import signal
import subprocess
import sys
import time

import httpx
import pytest

from driftbench_assets import bundled
from tests.support.servers import free_port


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=bundled.ROOT,
        check=True,
    )
    site = folder / "site"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--target", site]
    subprocess.run([*install, *folder.glob("*.whl")], check=True)
    environment = os.environ | {
        "PYTHONPATH": str(site),
        "PATH": f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    where = "from driftbench_assets.bundled import DATA; print(DATA)"
    assert str(site) in subprocess.check_output(
        [sys.executable, "-c", where], cwd=folder, env=environment, text=True
    )
    return environment


def test_the_tutorial_works_as_written(environment, tmp_path, server):
    folder, printed = tmp_path, {}
    for kind, block in re.findall(
        r"```(\w+)\n(.*?)```", (bundled.ROOT / "docs" / "tutorial.md").read_text(), re.S
    ):
        if kind == "jsonl":
            (folder / "chats.jsonl").write_text(block)
        elif kind == "toml":
            with (folder / "study.toml").open("a") as study:
                study.write("\n" + block.replace("http://127.0.0.1:11434", server.url))
        for command in block.splitlines() if kind == "sh" else []:
            if command.startswith("cd "):
                folder /= command[3:]
                # The starter's model would take minutes; tests/llm/local has a real one.
                study, served = folder / "study.toml", f'provider = "openai"\nbase_url = "{server.url}/v1"'
                study.write_text(study.read_text().replace('provider = "local"', served))
                continue
            done = subprocess.run(
                command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode in ((4, 5) if "compare" in command else (0,)), done.stdout + done.stderr
            printed[command] = done.stdout
    assert all(
        name in printed["driftbench run"] for name in ("granite", "candidate", "production", "observational")
    )
    assert (
        f"{sum(seen.api == 'ollama' for seen in server.requests)} new model calls"
        in printed["driftbench run"]
    )
    assert "production" in {row["model"] for row in csv.DictReader((folder / "broken_rules.csv").open())}
    assert "| margin" in (folder / "comparison.md").read_text()


def test_the_wheel_serves_the_ui_from_an_empty_folder(environment, tmp_path):
    port, assets = free_port(), []
    with subprocess.Popen(["driftbench", "ui", "--port", str(port)], cwd=tmp_path, env=environment) as ui:
        try:
            for _ in range(240):
                time.sleep(0.5)
                try:
                    query = {"query": "{ assetNodes { assetKey { path } } }"}
                    assets = httpx.post(f"http://127.0.0.1:{port}/graphql", json=query).json()["data"][
                        "assetNodes"
                    ]
                except httpx.TransportError:
                    assert ui.poll() is None
                if assets:
                    break
        finally:
            ui.send_signal(signal.SIGINT)
    assert {"assetKey": {"path": ["erosion_turns"]}} in assets
