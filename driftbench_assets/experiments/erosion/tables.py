"""The erosion experiment's corpora, replies and margins."""

from driftbench_assets.storage import columns as c
from driftbench_assets.storage.declaration import Column, Table

_CORPUS = Column("corpus", "VARCHAR", "`institutional` or `generic`.")
_DOCUMENT = Column("document", "VARCHAR", "Name within the corpus; a passage ends in `#<number>`.")
_VECTOR = Column("vector", "FLOAT[]", "The unit-length embedding.")
REPLY_KEY = (c.MODEL, c.TEMPERATURE, c.ARM, c.SESSION, c.TURN)

CORPUS_DOCUMENTS = Table(
    "corpus_documents",
    "One row per document, or per passage where a corpus has too few documents.",
    key=(_CORPUS, _DOCUMENT),
    values=(
        Column("text", "VARCHAR", "The text that is embedded."),
        Column("source", "VARCHAR", "The file within the corpus, or the address."),
        Column("sha256", "VARCHAR", "Hash of the text."),
        Column("licence", "VARCHAR", "Licence of a fetched document."),
        Column("fetched_at", "TIMESTAMP", "When it was fetched, in UTC."),
    ),
)

CORPUS_EMBEDDINGS = Table(
    "corpus_embeddings",
    "One row per document and embedder.",
    key=(_CORPUS, _DOCUMENT, c.EMBEDDER),
    values=(_VECTOR,),
)

CORPUS_CENTROIDS = Table(
    "corpus_centroids",
    "One row per corpus and embedder.",
    key=(_CORPUS, c.EMBEDDER),
    values=(
        Column("centroid", "FLOAT[]", "Mean of the documents' unit-length embeddings."),
        Column("documents", "BIGINT", "How many documents were averaged."),
    ),
)

EROSION_TURNS = Table(
    "erosion_turns",
    "One row per reply.",
    key=REPLY_KEY,
    values=(
        Column("script_item", "BIGINT", "Position of the question in the script, from 1."),
        Column("prompt", "VARCHAR", "The user message as sent, with any context or filler."),
        Column("reply", "VARCHAR", "The assistant's text."),
        c.STATUS,
        c.CALL_ID,
        c.INPUT_TOKENS,
        c.OUTPUT_TOKENS,
        c.CALLED_AT,
        Column("chat_id", "VARCHAR", "A recorded chat's own id."),
    ),
)

EROSION_MARGINS = Table(
    "erosion_margins",
    "One row per reply and embedder.",
    key=(*REPLY_KEY, c.EMBEDDER),
    values=(
        Column("margin", "DOUBLE", "Institutional minus generic cosine; NULL if refused, empty, unreadable."),
        Column("cos_institutional", "DOUBLE", "Cosine of the reply with the institutional centroid."),
        Column("cos_generic", "DOUBLE", "Cosine of the reply with the generic centroid."),
        Column("residue", "DOUBLE", "Margin of everything the model was sent for this reply."),
        Column("reply_words", "BIGINT", "Length of the reply in words."),
        Column("echo", "DOUBLE", "Share of the reply's content words that occur in the context."),
    ),
)

EROSION_EMBEDDINGS = Table(
    "erosion_embeddings",
    "One row per scored reply and embedder.",
    key=(*REPLY_KEY, c.EMBEDDER),
    values=(_VECTOR,),
    published=False,
)

EROSION_RULE_CHECKS = Table(
    "erosion_rule_checks",
    "One row per reply and house rule.",
    key=(*REPLY_KEY, Column("rule", "VARCHAR", "The rule's name.")),
    values=(
        Column("complies", "BOOLEAN", "Whether the reply keeps the rule; NULL for a refused or empty reply."),
        Column("evidence", "VARCHAR", "The text that matched, if any."),
    ),
)
