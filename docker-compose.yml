# Temporal on PostgreSQL, its Web UI and a dormouse worker, for one machine: there is no login, so
# every port is on loopback. docs/engine.md says how to use this, and how far it is tested.
name: dormouse

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.31.0
  volumes: ["./deploy:/deploy:ro"]
  restart: on-failure:5

services:
  postgres:
    image: postgres:16.10-bookworm
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:-temporal}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that initialises a new volume listens only on a socket, and then restarts.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=temporal]
      interval: 2s
      retries: 60
    restart: unless-stopped

  schema:
    <<: *temporal-tools
    entrypoint: [sh, /deploy/schema.sh]
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: postgres
      SQL_PORT: 5432
      SQL_USER: temporal
      SQL_PASSWORD: *password
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.31.0
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/dynamicconfig.yaml
    volumes: ["./deploy:/deploy:ro"]
    ports: ["127.0.0.1:${DORMOUSE_PORT:-7233}:7233"]
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60
    depends_on:
      schema: { condition: service_completed_successfully }
    restart: unless-stopped

  namespace:
    <<: *temporal-tools
    entrypoint: [sh, /deploy/namespace.sh]
    environment:
      TEMPORAL_NAMESPACE: default
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: { condition: service_healthy }

  ui:
    image: temporalio/ui:2.54.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DISABLE_NEWS_FETCH: "true"
    ports: ["127.0.0.1:${DORMOUSE_UI_PORT:-8233}:8080"]
    depends_on:
      temporal: { condition: service_healthy }
    restart: unless-stopped

  worker:
    build: .
    command: [worker]
    pids_limit: 4096 # The sandbox counts processes only five times a second.
    init: true # Kernels outlive their parent, so something must reap them.
    environment:
      DORMOUSE_ADDRESS: temporal:7233
      # With no value, each comes from the shell or from .env, if it is set there.
      DORMOUSE_MODEL:
      DORMOUSE_SANDBOX: # Set it to off where the host has no Landlock: see docs/security.md.
      DORMOUSE_NETWORK:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OLLAMA_HOST:
    extra_hosts: ["host.docker.internal:host-gateway"] # For a model served on the host.
    volumes: ["worker:/data"]
    depends_on:
      namespace: { condition: service_completed_successfully }
    restart: unless-stopped

volumes:
  postgres:
  worker:
