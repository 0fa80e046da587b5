"""The Celery app of a worker: `celery -A driftbench_assets.orchestration.worker worker`."""

import logging
import threading
import time
from pathlib import Path

from celery import signals
from celery.worker import state
from dagster._core.definitions.reconstruct import ReconstructableJob
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task
from kombu.exceptions import OperationalError
from redis import RedisError

from driftbench_assets.engine.project import load_env
from driftbench_assets.errors import InputError
from driftbench_assets.orchestration.instance import BROKER, CELERY_SETTINGS, LEASE_SECONDS, broker_url

try:
    load_env(Path.cwd())
except InputError as error:
    raise SystemExit(f"Error: {error}") from None
if not (_url := broker_url()):
    raise SystemExit(f"Error: a worker needs {BROKER}, the URL of a Redis server.")

app = make_app({"broker": _url, "backend": _url})  # type: ignore[no-untyped-call]
app.conf.update(
    CELERY_SETTINGS,
    # A step stays with the broker until it is done, so that it outlives its worker.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    # One step at a time and no forking: models stay loaded, and torch's threads work.
    worker_pool="solo",
    worker_concurrency=1,
)
create_task(app)  # type: ignore[no-untyped-call]


def _forget_definitions(**_: object) -> None:
    """Dagster caches them, and a worker outlives edits to the study."""
    ReconstructableJob.get_repository_definition.cache_clear()
    ReconstructableJob.get_definition.cache_clear()


def _keep_leases() -> None:
    """Redis redelivers by age alone. Renewing keeps a long step here, and lets a dead worker's go soon."""
    while True:
        try:
            with app.connection_for_write() as connection:
                channel = connection.default_channel
                for request in list(state.reserved_requests):
                    renewed = {request.message.delivery_tag: time.time()}
                    channel.client.zadd(channel.unacked_index_key, renewed, xx=True)
                channel.qos.restore_visible(interval=1)
        except (RedisError, OperationalError) as error:
            logging.getLogger(__name__).warning("The broker did not answer (%s).", type(error).__name__)
        time.sleep(LEASE_SECONDS / 5)


def _start_keeping_leases(**_: object) -> None:
    threading.Thread(target=_keep_leases, daemon=True).start()


signals.task_prerun.connect(_forget_definitions)
signals.worker_init.connect(_start_keeping_leases)
