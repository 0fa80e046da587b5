"""The ledger's tables and numbered migrations. Names are prefixed, since Dagster may share the database."""

from collections.abc import Callable

import sqlalchemy as sa

_metadata = sa.MetaData()

STATE = sa.Table(
    "ledger_state",  # one row; every writer updates it first, which is the ledger's lock
    _metadata,
    sa.Column("format_version", sa.Integer, nullable=False),
    sa.Column("charged_usd", sa.Double, nullable=False),  # recorded calls and lost attempts together
)
CALLS = sa.Table(
    "ledger_calls",
    _metadata,
    sa.Column("call_id", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("cell", sa.Text, nullable=False),
    sa.Column("arm", sa.Text, nullable=False),
    sa.Column("replicate", sa.Text, nullable=False),
    sa.Column("endpoint", sa.Text, nullable=False),
    sa.Column("called_at", sa.DateTime, nullable=False),
    sa.Column("cost_usd", sa.Double, nullable=False),
    sa.Column("status", sa.Text),  # NULL if the reply could not be parsed
    sa.Column("served_model", sa.Text),
    sa.Column("input_tokens", sa.BigInteger),
    sa.Column("output_tokens", sa.BigInteger),
    sa.Column("cache_read_tokens", sa.BigInteger),
    sa.Column("cache_write_tokens", sa.BigInteger),
    # ASCII JSON, which carries NUL and lone surrogates through both databases. Last, so that scans skip them.
    sa.Column("response", sa.Text, nullable=False),
    sa.Column("request", sa.Text, nullable=False),  # or the list of its parts: see `parts.py`
)
CLAIMS = sa.Table(
    "ledger_claims",  # calls under way, each with the most it can cost
    _metadata,
    sa.Column("call_id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("reserved_usd", sa.Double, nullable=False),
    sa.Column("batch", sa.Text),
    sa.Column("entry", sa.Text),  # in a batch: the call as JSON, so that any process can record its reply
    sa.Index("ledger_claims_by_holder", "owner", "batch", "reserved_usd"),
)
OWNERS = sa.Table(
    "ledger_owners",
    _metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("seen_at", sa.Double, nullable=False),
)
LOST_ATTEMPTS = sa.Table(
    "ledger_lost_attempts",  # sent and never usably answered, so perhaps billed
    _metadata,
    sa.Column("call_id", sa.Text, nullable=False),
    sa.Column("presumed_usd", sa.Double, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
)
BATCHES = sa.Table(
    "ledger_batches",
    _metadata,
    sa.Column("batch", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("submitted_at", sa.DateTime, nullable=False),
    sa.Column("provider_id", sa.Text),  # NULL until the provider confirms it
    sa.Column("collected", sa.Boolean, nullable=False),
)
NOTES = sa.Table(
    "ledger_notes",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("value", sa.Text, nullable=False),  # a JSON string
)
PARTS = sa.Table(
    "ledger_parts",  # of long requests; each has either `text` or `parts`
    sa.MetaData(),  # not among format 1's tables
    sa.Column("part_id", sa.Text, primary_key=True),
    sa.Column("text", sa.Text),
    sa.Column("parts", sa.Text),  # a JSON list of ids
)


def _create(connection: sa.Connection) -> None:
    _metadata.create_all(connection)
    connection.execute(STATE.insert().values(format_version=1, charged_usd=0.0))


MIGRATIONS: tuple[Callable[[sa.Connection], None], ...] = (_create, PARTS.create)
"""The nth brings a ledger from format n - 1 to format n. Only ever append."""
FORMAT_VERSION = len(MIGRATIONS)


def stored_version(connection: sa.Connection) -> int:
    if not sa.inspect(connection).has_table(STATE.name):
        return 0
    return int(connection.execute(sa.select(STATE.c.format_version)).scalar_one())


def migrate(connection: sa.Connection) -> None:
    """In one transaction, under a lock, since several processes may open a new ledger at once."""
    is_sqlite = connection.dialect.name == "sqlite"
    lock = "BEGIN IMMEDIATE" if is_sqlite else "SELECT pg_advisory_xact_lock(hashtext('ledger_state'))"
    connection.exec_driver_sql(lock)
    for version in range(stored_version(connection), FORMAT_VERSION):
        MIGRATIONS[version](connection)
        connection.execute(STATE.update().values(format_version=version + 1))
    connection.commit()
