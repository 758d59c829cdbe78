# Temporal on PostgreSQL, its Web UI, MongoDB and three dormouse workers. There is no login, so every
# port is on loopback. docs/operations.md says how to use this, and how far it is tested.
#
# Put variables in .env, so that each later `docker compose up` has them too:
#
#   WORKERS                  how many workers run
#   CONFIG_DIR               the folder that holds config.yaml, which user 10001 must be able to read
#   DORMOUSE_PORT, DORMOUSE_UI_PORT, MONGO_PORT, MLFLOW_PORT    the ports on loopback
#   MONGO_VERSION            version 7 cannot open a volume that 8 wrote
#   COMPOSE_PROFILES=ollama  adds Ollama: set OLLAMA_HOST=http://ollama:11434, and run
#                            `docker compose exec ollama ollama pull MODEL`
#   COMPOSE_PROFILES=mlflow  adds MLflow: set MLFLOW_TRACKING_URI=http://mlflow:5000
#
# From Docker 23 on, the default seccomp profile allows Landlock, so the workers need no privileges.
name: dormouse

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:1.32.1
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
    image: temporalio/server:1.32.1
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

  mongo:
    # MongoDB 8 crashes, or refuses to start, on Linux 6.19 to 7.0.13 (SERVER-121912). 7 has another allocator.
    image: mongo:${MONGO_VERSION:-7.0.41}
    volumes: ["mongo:/data/db"]
    ports: ["127.0.0.1:${MONGO_PORT:-27017}:27017"]
    healthcheck:
      test: [CMD, mongosh, --quiet, --eval, "db.adminCommand('ping')"]
      interval: 10s # Each check starts Node.js.
      retries: 12
    restart: unless-stopped

  worker:
    build: .
    command: [worker]
    deploy:
      replicas: ${WORKERS:-3}
    pids_limit: 4096 # The sandbox counts processes only five times a second.
    init: true # Kernels outlive their parent, so something must reap them.
    # All of .env, which so can hold each key that the config file names.
    env_file: [{ path: .env, required: false }]
    environment:
      DORMOUSE_CONFIG: /config/config.yaml
      DORMOUSE_DATA_DIR: /data
      DORMOUSE_ADDRESS: temporal:7233
      DORMOUSE_STORE: mongodb://mongo:27017/dormouse
      DORMOUSE_METRICS_LISTEN: 0.0.0.0:9090 # For the health check, and for a Prometheus on this network.
      # With no value, each comes from the shell or from .env, if it is set there.
      DORMOUSE_MODEL:
      DORMOUSE_SANDBOX: # Set it to off where the host has no Landlock: see docs/reference/security.md.
      DORMOUSE_NETWORK:
      DORMOUSE_PAYLOAD_KEY:
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      ANTHROPIC_API_KEY:
      ANTHROPIC_BASE_URL:
      GEMINI_API_KEY:
      OLLAMA_HOST:
      HF_TOKEN:
      MLFLOW_TRACKING_URI:
      MLFLOW_TRACKING_TOKEN:
      MLFLOW_TRACKING_USERNAME:
      MLFLOW_TRACKING_PASSWORD:
      MLFLOW_REGISTRY_URI:
      MLFLOW_WORKSPACE:
      OTEL_EXPORTER_OTLP_ENDPOINT:
      OTEL_EXPORTER_OTLP_HEADERS:
    extra_hosts: ["host.docker.internal:host-gateway"] # For a model served on the host.
    volumes:
      - /data # A volume with no name is one replica's own, which makes each a host.
      - ${CONFIG_DIR:-./deploy/config}:/config:ro
    healthcheck:
      test: [CMD, dormouse, health]
      interval: 10s
      start_period: 60s # It waits that long for Temporal and the namespace.
    stop_grace_period: 30s # A stop takes up to --drain (5 s) and 15 s more, and then sends its last traces.
    depends_on:
      namespace: { condition: service_completed_successfully }
      mongo: { condition: service_healthy }
    restart: unless-stopped

  ollama:
    profiles: [ollama]
    image: ollama/ollama:0.13.5
    volumes: ["ollama:/root/.ollama"]
    healthcheck:
      test: [CMD, ollama, list]
      interval: 10s
    restart: unless-stopped

  mlflow:
    profiles: [mlflow]
    image: ghcr.io/mlflow/mlflow:v3.17.0
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --backend-store-uri=sqlite:////mlflow/mlflow.db
      - --artifacts-destination=/mlflow/artifacts
    volumes: ["mlflow:/mlflow"]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      start_period: 60s
    restart: unless-stopped

volumes:
  postgres:
  mongo:
  ollama:
  mlflow:
