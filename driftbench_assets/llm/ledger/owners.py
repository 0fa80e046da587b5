"""The processes that hold claims in the ledger, and whether they are still running."""

import os
import socket
import time
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from driftbench_assets.llm.ledger.schema import OWNERS

HEARTBEAT_SECONDS = 5.0
LEASE_SECONDS = 45.0


@cache
def _this_host() -> str:
    """Names the space in which our process ids mean something; containers may share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _now(connection: sa.Connection) -> float:
    """The database's clock, since the hosts' clocks may disagree."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def _has_ended(pid: int) -> bool:
    if os.name != "posix":
        return False
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except ProcessLookupError:
        return True
    except OSError:
        return False


def beat(connection: sa.Connection, owner: str) -> None:
    now = _now(connection)
    if not connection.execute(OWNERS.update().filter_by(owner=owner).values(seen_at=now)).rowcount:
        connection.execute(
            OWNERS.insert().values(owner=owner, host=_this_host(), pid=os.getpid(), seen_at=now)
        )


def living(connection: sa.Connection) -> set[str]:
    expired = _now(connection) - LEASE_SECONDS
    return {
        row.owner
        for row in connection.execute(OWNERS.select())
        if row.seen_at > expired and not (row.host == _this_host() and _has_ended(row.pid))
    }


def leave(connection: sa.Connection, owner: str) -> None:
    connection.execute(OWNERS.delete().filter_by(owner=owner))
