# The instance of a cluster. The webserver, the daemon and every worker get this file, and share no folder.
telemetry:
  enabled: false

nux:
  enabled: false

storage:
  postgres:
    # Must start with postgresql+psycopg2://
    postgres_url:
      env: WILDWORLD_POSTGRES_URL

run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker:
      env: WILDWORLD_REDIS_URL
    backend:
      env: WILDWORLD_REDIS_URL
    default_queue: dagster
    config_source:
      # A run can last an hour. The sensor launches lost work again, so Celery need not.
      task_acks_late: false
      worker_prefetch_multiplier: 1
      # Without it a busy worker takes the next run, and holds it while another idles. It needs Celery 5.6.
      worker_disable_prefetch: true

concurrency:
  runs:
    # The number of workers. Runs beyond it wait in Dagster's queue, where the UI shows them.
    max_concurrent_runs: 2
    tag_concurrency_limits:
      - {key: wildworld/decodes, value: "true", limit: 2}
      # Each such run has its own limit of calls in flight; the server sees the product of the two.
      - {key: wildworld/calls-models, value: "true", limit: 1}

# Standard output would stay on the worker, where the UI cannot read it. Events and messages are in PostgreSQL.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

retention:
  sensor:
    purge_after_days:
      skipped: 2
