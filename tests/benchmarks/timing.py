"""Runs a whole command and measures it."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

import driftbench_assets

# The stand-in answers on loopback, so no hosted key or address may be picked up.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "ANTHROPIC_"))
}


@dataclass
class Timed:
    seconds: float
    peak_megabytes: float
    output: str


def timed(command, **options):
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, **{"env": ENVIRONMENT} | options)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{output}")
    return Timed(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output)


def driftbench(lab, *arguments):
    compileall.compile_dir(driftbench_assets.__path__[0], quiet=1)  # as pip does with an installed package
    if arguments[0] != "sql":  # It would check a study that was saved since the last run.
        lab.save()
    return timed([sys.executable, "-m", "driftbench_assets", *arguments, "--study", str(lab.file)])
