"""The Celery broker's settings. Light to import, since every `run` asks whether there is one."""

import os
from importlib.util import find_spec
from pathlib import Path

from driftbench_assets.engine.project import Project
from driftbench_assets.errors import DriftBenchError, InputError

BROKER = "DRIFTBENCH_BROKER"
LEASE_SECONDS = 20
"""Redis hands a step to another worker once its own has been silent for this long."""
CELERY_SETTINGS = {"broker_transport_options": {"visibility_timeout": LEASE_SECONDS, "max_retries": 3}}


def broker_url() -> str | None:
    """May hold a password, so it is never printed or stored."""
    url = os.environ.get(BROKER) or None
    if url and not url.startswith(("redis://", "rediss://")):
        raise InputError(f"{BROKER} is not a Redis URL. Write it as redis://:PASSWORD@HOST:6379/0.")
    if url and not all(map(find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
        raise InputError(f"{BROKER} needs the `celery` extra: pip install 'PATH_TO_CHECKOUT[celery]'.")
    return url


def check_shared_services(project: Project, dagster_home: Path) -> None:
    """SQLite files that several machines write get damaged, so workers need Postgres."""
    import redis

    if "://" not in project.ledger:
        raise InputError(
            f"With {BROKER} set, the workers share the ledger, so it must be in Postgres. "
            f'Set ledger = "postgresql://USER@HOST/DATABASE" in {project.file}.'
        )
    if not _stores_in_postgres(dagster_home):
        raise InputError(
            f"With {BROKER} set, Dagster's storage must be in Postgres. Add this line to "
            f"{dagster_home / 'dagster.yaml'}, and set that variable to a postgresql+psycopg2:// URL:\n"
            "storage: {postgres: {postgres_url: {env: DAGSTER_POSTGRES_URL}}}"
        )
    try:
        with redis.Redis.from_url(os.environ[BROKER], socket_connect_timeout=10) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise DriftBenchError(
            f"The broker in {BROKER} cannot be used ({type(error).__name__}). "
            "Check the server, the URL and the password."
        ) from None


def _stores_in_postgres(dagster_home: Path) -> bool:
    from dagster._core.instance.ref import InstanceRef

    storage = InstanceRef.from_dir(str(dagster_home)).run_storage_data
    return storage is not None and storage.module_name.startswith("dagster_postgres")
