# Dagster's instance settings. DriftBench copies this file into a new DAGSTER_HOME; edit it there.
telemetry:
  enabled: false

concurrency:
  runs:
    # Each run holds its own models in memory, and uses a model's whole `concurrency`.
    max_concurrent_runs: 2
  pools:
    # One snapshot is built at a time (`publisher`), and one model is run at a time (`run_model`).
    granularity: op
    default_limit: 1

run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 30

run_queue:
  dequeue_interval_seconds: 1

# Capturing each step's stdout starts two processes a run. Errors are in the event log anyway.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# No invitations to Dagster's mailing list on the first visit.
nux:
  enabled: false

# Keeps each run's log out of the terminal. The UI still shows every event.
python_logs:
  python_log_level: CRITICAL
