# Values for Dagster's own Helm chart. docs/operations.md has the secrets to make and the command.
# Each run is a Kubernetes job, so there is no Celery and no Redis.
global:
  postgresqlSecretName: wildworld-postgresql

generatePostgresqlPasswordSecret: false

# Your own PostgreSQL server. The chart's bundled one comes with a default password.
postgresql:
  enabled: false
  # With plain postgresql://, SQLAlchemy 2.1 wants psycopg 3, and Dagster installs psycopg2.
  postgresqlScheme: postgresql+psycopg2
  postgresqlHost: postgresql
  postgresqlUsername: dagster
  postgresqlDatabase: dagster
  postgresqlPassword: ""

telemetry:
  enabled: false

# The UI has no login: reach it with `kubectl port-forward`, or put a proxy that has one in front.
ingress:
  enabled: false

dagster-user-deployments:
  enabled: true
  deployments:
    - name: wildworld
      image:
        repository: wildworld # Where you pushed the image of deploy/Dockerfile.
        tag: 0.1.0
        pullPolicy: IfNotPresent
      dagsterApiGrpcArgs: [--module-name, wildworld_assets.definitions]
      port: 3030
      includeConfigInLaunchedRuns:
        enabled: true
      env:
        - {name: WILDWORLD_CAPTURES, value: "s3://wildworld/captures"}
        - {name: WILDWORLD_OUT, value: "s3://wildworld/out"}
        - {name: WILDWORLD_THRESHOLDS, value: /settings/thresholds.yaml}
        # A pod sees all of its node's cores, so say how many are its own.
        - {name: WILDWORLD_JOBS, value: "4"}
        # Time for a node to start and pull the image. Raise startTimeoutSeconds, below, with it.
        - {name: WILDWORLD_LEASE_S, value: "900"}
      envSecrets:
        - name: wildworld-secrets
      volumes:
        - {name: settings, configMap: {name: wildworld-settings}}
      volumeMounts:
        - {name: settings, mountPath: /settings, readOnly: true}

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests: {cpu: "4", memory: 4Gi, ephemeral-storage: 60Gi}
        limits: {memory: 8Gi}

dagsterDaemon:
  runMonitoring:
    # At least WILDWORLD_LEASE_S. The chart's 300 would fail a run that is still waiting for its node.
    startTimeoutSeconds: 900
  runCoordinator:
    enabled: true
    type: QueuedRunCoordinator
    config:
      queuedRunCoordinator:
        maxConcurrentRuns: 20
        tagConcurrencyLimits:
          - {key: wildworld/decodes, value: "true", limit: 16}
          - {key: wildworld/calls-models, value: "true", limit: 1}
