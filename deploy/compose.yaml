# cp deploy/env.example deploy/.env, fill it in, then: docker compose -f deploy/compose.yaml up --build
name: wildworld

x-environment: &environment
  WILDWORLD_CAPTURES: s3://wildworld/captures
  WILDWORLD_OUT: s3://wildworld/out
  WILDWORLD_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?set it in deploy/.env}@postgres/dagster
  WILDWORLD_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:?set it in deploy/.env}
  AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?set it in deploy/.env}

x-wildworld: &wildworld
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  # Every WILDWORLD_ setting in it reaches all three, which must agree on the models.
  env_file: [{path: .env, required: false}]
  environment: *environment
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}
    bucket: {condition: service_completed_successfully}

services:
  webserver:
    <<: *wildworld
    command: dagster-webserver -w workspace.yaml -h 0.0.0.0 -p 3000
    # The UI has no login. Put a proxy that has one in front before you widen this.
    ports: ["127.0.0.1:3000:3000"]

  daemon:
    <<: *wildworld
    command: dagster-daemon run -w workspace.yaml
    environment:
      <<: *environment
      WILDWORLD_THRESHOLDS: /settings/thresholds.yaml
    # The folder and not the file, since an editor replaces the file when it saves.
    volumes: ["./settings:/settings:ro"]

  worker:
    <<: *wildworld
    command: celery -A wildworld_assets.defs.worker worker --queues dagster --concurrency 1
    deploy: {replicas: 2}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dagster]
      interval: 3s
      retries: 20

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?set it in deploy/.env}"]

  minio:
    build:
      context: ..
      dockerfile: deploy/minio.Dockerfile
      # An argument and not `image:`, where `up --build` would put our build under your image's name.
      args: {MINIO_IMAGE: "${MINIO_IMAGE:-conda-forge-minio}"}
    restart: unless-stopped
    command: server /data
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?set it in deploy/.env}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?set it in deploy/.env}
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]

  bucket:
    build: {context: .., dockerfile: deploy/Dockerfile}
    restart: on-failure:10
    environment: *environment
    depends_on: [minio]
    command:
      - python
      - -c
      - |
        from wildworld_assets.storage.s3_connection import connection
        connection().call("s3://wildworld", lambda s3: s3.bucket_exists("wildworld") or s3.make_bucket("wildworld"))

volumes:
  postgres:
  minio:
