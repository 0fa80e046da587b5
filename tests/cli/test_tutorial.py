"""Follows docs/start/tutorial.md in an empty folder, with DriftBench installed from a built wheel."""

import csv
import os
import re
import shlex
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


def forgets_after_three_turns(seen):
    said = [text for role, text in seen.messages if role == "user"]
    remembers = len(said) <= 3 or any("Remember" in text for text in said[-3:])
    return f"Answer {seen.seed}." + " Ride easy." * remembers


def test_the_tutorial_works_as_written(environment, tmp_path, server):
    server.reply, printed = forgets_after_three_turns, []
    tutorial = (bundled.ROOT / "docs/start/tutorial.md").read_text()
    for kind, name, block in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", tutorial, re.S):
        if name:
            with (tmp_path / name).open("a") as file:
                file.write(block.replace("http://127.0.0.1:11434", server.url))
        for line in block.splitlines() if kind == "console" else []:
            assert line in printed[0]
        for command in block.splitlines() if kind == "sh" else []:
            command = re.sub("^python", lambda _: shlex.quote(sys.executable), command)
            done = subprocess.run(
                command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
            printed.append(done.stdout)
    _, _, _, second_run, _, under_pytest = printed
    assert "Next step: Use the set-up “sometimes”" in second_run, second_run
    assert f"{len(server.requests):,} new model calls" in second_run and "1 passed" in under_pytest
    assert len(list(csv.DictReader((tmp_path / "broken_rules.csv").open()))) == 3
    assert "| compliance" in (tmp_path / "comparison.md").read_text()


def test_the_wheel_holds_the_starter(environment, tmp_path):
    subprocess.run(["driftbench", "init", tmp_path], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "study.toml").is_file() and any((tmp_path / "house").iterdir())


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
