"""Columns that several tables share."""

from driftbench_assets.storage.declaration import Column

MODEL = Column("model", "VARCHAR", "The study's name for the model, or for the recorded chats.")
TEMPERATURE = Column("temperature", "DOUBLE", "Sampling temperature; NULL for recorded chats.")
STATUS = Column("status", "VARCHAR", "`ok`, `cut_off`, `refused` or `empty`.")
CALL_ID = Column("call_id", "VARCHAR", "The call's key in the ledger.")
CALLED_AT = Column("called_at", "TIMESTAMP", "When the request was sent, in UTC.")
INPUT_TOKENS = Column("input_tokens", "BIGINT", "Tokens of the whole prompt, cached ones included.")
OUTPUT_TOKENS = Column("output_tokens", "BIGINT", "Tokens of the reply.")
ESTIMATE = Column("estimate", "DOUBLE", "The measured value.")
CI_LOW = Column("ci_low", "DOUBLE", "Lower end of the two-sided interval at 1 - alpha.")
CI_HIGH = Column("ci_high", "DOUBLE", "Upper end of the two-sided interval at 1 - alpha.")
P_VALUE = Column(
    "p_value", "DOUBLE", "How often chance alone would give a result this strong, before any adjustment."
)
P_ADJUSTED = Column(
    "p_adjusted",
    "DOUBLE",
    "The p-value after Holm's adjustment for asking several questions; NULL if the row is in no such family.",
)
ROLE = Column(
    "role",
    "VARCHAR",
    "`confirmatory` for a test that the lock planned, `amended` if the plan changed after its data "
    "existed, and otherwise `exploratory`.",
)
