"""The schema-variant experiment's inputs, samples and results."""

from driftbench_assets.storage import common_tables as c
from driftbench_assets.storage.declaration import Column, Table

_METHOD = Column("method", "VARCHAR", "`sampled`, or `exact` for token probabilities.")
_VARIANT = Column("variant", "VARCHAR", "`baseline`, a derived variant, or the name of one of your own.")
_PROMPT_ID = Column("prompt_id", "VARCHAR", "The prompt's id.")
_FIELD = Column("field", "VARCHAR", "The baseline's name for the field; a nested one is `parent.child`.")
_VALUE = Column("value", "VARCHAR", "The baseline's value, as text; `null` for no answer.")
_ARITY = Column("arity", "BIGINT", "How many answers the field allows, `null` included; NULL if unlimited.")
_DELIVERY = Column(
    "delivery",
    "VARCHAR",
    "How the schema was sent: `tool`, `output_config`, `response_format`, `format` or `grammar`, "
    "with `+prompt` where the message listed its fields too.",
)
_PROMPTS = Column("n", "BIGINT", "How many prompts the row rests on. Those with the same words count as one.")
_JS_EXCESS = Column(
    "estimate",
    "DOUBLE",
    "How far the answers differ from the baseline's beyond sampling noise, from 0 to 1 bit (`js_excess`).",
)
COHORT_KEY = (c.MODEL, c.TEMPERATURE, _METHOD)

SCHEMA_PROMPTS = Table(
    "schema_prompts",
    "One row per prompt.",
    key=(_PROMPT_ID,),
    values=(
        Column("position", "BIGINT", "Place in the list of prompts, from 1."),
        Column("text", "VARCHAR", "The user's text, the same under every variant."),
    ),
)

SCHEMA_LABELS = Table(
    "schema_labels",
    "One row per prompt, labelled field and labelling.",
    key=(_PROMPT_ID, _FIELD, Column("labelling", "BIGINT", "1 or 2. Accuracy uses the first.")),
    values=(
        Column("value", "VARCHAR", "The baseline's value, as text; for a list, its sorted values as JSON."),
        Column("source", "VARCHAR", "The file's name, or `rule:<name>` if rule-labelled."),
    ),
)

SCHEMA_LABEL_AGREEMENT = Table(
    "schema_label_agreement",
    "One row per field that was labelled twice.",
    key=(_FIELD,),
    values=(
        Column(
            "kappa",
            "DOUBLE",
            "Agreement beyond chance (Cohen's kappa): 0 is chance and 1 is perfect. NULL if both labellings "
            "use one and the same value.",
        ),
        Column("agreement", "DOUBLE", "Share of prompts with the same label in both."),
        _PROMPTS,
        Column("first_source", "VARCHAR", "Where the first labelling comes from."),
        Column("second_source", "VARCHAR", "Where the second labelling comes from."),
    ),
)

SCHEMA_VARIANTS = Table(
    "schema_variants",
    "One row per model and variant.",
    key=(c.MODEL, _VARIANT),
    values=(
        Column("schema", "VARCHAR", "The JSON Schema as it is sent."),
        Column("structure_hash", "VARCHAR", "Hash of that schema's structure, without its words."),
        _DELIVERY,
        Column("instructions", "VARCHAR", "The text put before each prompt, if any."),
    ),
)

SCHEMA_FIELDS = Table(
    "schema_fields",
    "One row per field of the baseline, but for objects, which appear through their fields.",
    key=(_FIELD,),
    values=(
        Column("position", "BIGINT", "Place in the schema, from 1."),
        Column("kind", "VARCHAR", "`enum`, `bool`, `text`, `number`, or `mixed` for a union of types."),
        Column("repeated", "BOOLEAN", "Whether the field is a list, or lies inside one."),
        _ARITY,
    ),
)

SCHEMA_SAMPLES = Table(
    "schema_samples",
    "One row per sample, valid or not. An exact run has one row per prompt.",
    key=(*COHORT_KEY, _VARIANT, _PROMPT_ID, Column("sample", "BIGINT", "Number of the sample, from 1.")),
    values=(
        Column("output", "VARCHAR", "The reply as the model gave it."),
        Column("valid", "BOOLEAN", "Whether the reply is complete and fits the schema, bounds included."),
        Column(
            "answer",
            "VARCHAR",
            "A valid reply in the baseline's words (a candidate's in its own), as JSON; "
            "in an exact run, the distributions.",
        ),
        Column("error", "VARCHAR", "Why the reply is not valid."),
        c.STATUS,
        _DELIVERY,
        c.CALL_ID,
        c.INPUT_TOKENS,
        c.CALLED_AT,
    ),
)

SCHEMA_DISTRIBUTIONS = Table(
    "schema_distributions",
    "One row per prompt and value of an enum or bool field. A prompt with no valid answer has no rows.",
    key=(*COHORT_KEY, _VARIANT, _PROMPT_ID, _FIELD, _VALUE),
    values=(
        Column("probability", "DOUBLE", "Share of the valid samples, or the exact probability."),
        Column("samples", "BIGINT", "How many valid samples answered the field; NULL in an exact run."),
        Column(
            "valid_mass",
            "DOUBLE",
            "In an exact run, how likely the model was to choose a valid value without being forced to.",
        ),
        Column(
            "exact",
            "BOOLEAN",
            "False if sampled, or if an exact run had to sample the fields that come before this one.",
        ),
    ),
)

SCHEMA_RESULTS = Table(
    "schema_results",
    "One row per statistic. Intervals are over prompts, and information is in bits.",
    key=(
        *COHORT_KEY,
        _VARIANT,
        Column("field", "VARCHAR", "The baseline's name for the field; NULL for `validity`."),
        Column(
            "metric",
            "VARCHAR",
            "`validity`, `accuracy`, `accuracy_agreed`, `delta_accuracy`, `js`, `js_null`, `js_excess`, "
            "`answers_changed`, `entropy`, `delta_h`, `mutual_information` or `mode_flip_rate`.",
        ),
    ),
    values=(
        c.ESTIMATE,
        c.CI_LOW,
        c.CI_HIGH,
        c.P_VALUE,
        c.P_ADJUSTED,
        _PROMPTS,
        _ARITY,
        c.ROLE,
        Column("status", "VARCHAR", "`ok` or `not_applicable`."),
        Column("reason", "VARCHAR", "Why the statistic does not apply."),
        Column("note", "VARCHAR", "How to read the estimate; says so where the estimator is biased."),
    ),
)

SCHEMA_VERDICTS = Table(
    "schema_verdicts",
    "One row per variant other than the baseline, and enum or bool field: did the wording change the answer?",
    key=(*COHORT_KEY, _VARIANT, _FIELD),
    values=(
        Column("verdict", "VARCHAR", "`effect`, `no_effect`, `inconclusive` or `not_applicable`."),
        _JS_EXCESS,
        c.CI_LOW,
        c.CI_HIGH,
        c.P_ADJUSTED,
        Column("bound", "DOUBLE", "The smallest divergence that matters, in bits: `schema.equivalence`."),
        _PROMPTS,
        Column("prompts_needed", "BIGINT", "If inconclusive, the prompts that a new study would need."),
        Column("reason", "VARCHAR", "The verdict in words."),
        Column("caveat", "VARCHAR", "Set when invalid outputs may bias the verdict."),
        c.ROLE,
    ),
)

SCHEMA_CHOICES = Table(
    "schema_choices",
    "One row per labelled field and variant other than the baseline: is the wording more accurate?",
    key=(*COHORT_KEY, _FIELD, _VARIANT),
    values=(
        Column("verdict", "VARCHAR", "`better`, `worse`, `same` or `inconclusive`."),
        Column("estimate", "DOUBLE", "The variant's accuracy minus the baseline's."),
        Column(
            "ci_low", "DOUBLE", "Lower end of the interval, at the level that Holm's adjustment gave the row."
        ),
        Column("ci_high", "DOUBLE", "Upper end of that interval."),
        c.P_VALUE,
        c.P_ADJUSTED,
        Column(
            "recommended", "BOOLEAN", "True in every row of the one variant to ship, if the cohort has one."
        ),
        Column("accuracy", "DOUBLE", "The variant's share of right answers. An invalid output is wrong."),
        Column("baseline_accuracy", "DOUBLE", "The same for the baseline."),
        Column("bound", "DOUBLE", "The smallest change in accuracy that matters: `compare.accuracy`."),
        _PROMPTS,
        Column(
            "prompts_needed", "BIGINT", "If inconclusive, about how many labelled prompts would settle it."
        ),
        Column("extra_tokens", "DOUBLE", "Input tokens a call, less the baseline's; NULL if not reported."),
        c.ROLE,
        Column("extra_output_tokens", "DOUBLE", "The same for output tokens, in a study with `candidates`."),
    ),
)

SCHEMA_ANSWERS = Table(
    "schema_answers",
    "One row per labelled prompt and field, variant, and answer given.",
    key=(
        *COHORT_KEY,
        _FIELD,
        _VARIANT,
        _PROMPT_ID,
        Column("answer", "VARCHAR", "Written as in `schema_labels`; NULL for invalid outputs."),
    ),
    values=(
        Column("label", "VARCHAR", "The right answer, by the first labelling."),
        Column("share", "DOUBLE", "Share of all the prompt's outputs, or the exact probability."),
    ),
)

SCHEMA_SENSITIVITY = Table(
    "schema_sensitivity",
    "One row per enum or bool field, ranked by how much its answer depends on the wording.",
    key=(*COHORT_KEY, _FIELD),
    values=(
        Column("rank", "BIGINT", "1 for the field that depends most on its wording."),
        _ARITY,
        Column(
            "sensitivity",
            "DOUBLE",
            "How far rewording moves the field's answers beyond noise, in bits: the mean `js_excess` over "
            "the variants that change words.",
        ),
        c.CI_LOW,
        c.CI_HIGH,
        Column("strongest_variant", "VARCHAR", "The variant among them with the largest `js_excess`."),
        Column("strongest_estimate", "DOUBLE", "That variant's `js_excess`, in bits."),
    ),
)

SCHEMA_EXAMPLES = Table(
    "schema_examples",
    "One row per picked prompt, text or list field, and variant: the first valid sample's answer.",
    key=(*COHORT_KEY, _PROMPT_ID, _FIELD, _VARIANT),
    values=(
        Column("picked_as", "VARCHAR", "`most divergent`, `median` or `least divergent`, by mean `js`."),
        Column("text", "VARCHAR", "The text, or the list as JSON; NULL if no sample was valid."),
    ),
)

SCHEMA_TRIALS = Table(
    "schema_trials",
    "One row per wording that `tune` tried and round that it ran in, on the tuning prompts only.",
    key=(
        Column("round", "BIGINT", "From 1. Each round has more prompts and fewer wordings."),
        Column("wording", "VARCHAR", "`baseline`, or how the wording was made."),
    ),
    values=(
        Column(
            "accuracy",
            "DOUBLE",
            "Averaged over models and labelled fields. The best wordings were partly lucky, so use "
            "`schema_tuning` for the winner's real accuracy.",
        ),
        _PROMPTS,
        Column("kept", "BOOLEAN", "Whether it went on to the next round or, from the last, to the test."),
        Column("schema", "VARCHAR", "The wording, as a JSON Schema."),
    ),
)

SCHEMA_TUNING = Table(
    "schema_tuning",
    "The test of `tune`'s winner on the held-out prompts: one row overall, and one per model and field.",
    key=(
        Column("model", "VARCHAR", "The study's name for the model; NULL in the overall row."),
        Column("field", "VARCHAR", "The labelled field; NULL in the overall row."),
    ),
    values=(
        Column("wording", "VARCHAR", "The winner; NULL if no wording beat the baseline in the search."),
        Column("verdict", "VARCHAR", "`better`, `worse`, `same` or `inconclusive`; NULL with no winner."),
        Column("estimate", "DOUBLE", "The winner's accuracy minus the baseline's."),
        c.CI_LOW,
        c.CI_HIGH,
        c.P_ADJUSTED,
        Column("accuracy", "DOUBLE", "The winner's share of right answers. An invalid output is wrong."),
        Column("baseline_accuracy", "DOUBLE", "The same for the baseline."),
        _PROMPTS,
        Column(
            "recommended",
            "BOOLEAN",
            "Whether to ship the winner: it is better overall, worse in no row, and no earlier search used "
            "these held-out prompts.",
        ),
        Column("earlier_tests", "BIGINT", "How many other searches had used these held-out prompts before."),
        Column("extra_tokens", "DOUBLE", "Input tokens a call, less the baseline's; NULL if not reported."),
    ),
)
