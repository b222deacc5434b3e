# Temporal on Postgres, its Web UI, and taskloom's database, all published on loopback only.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)      # keep it: the volumes remember it
#   docker compose -f docker-compose.temporal.yml up -d
#   export TEMPORAL_ADDRESS=127.0.0.1:7233
#   export TASKLOOM_DATABASE_URL=postgresql://taskloom:$POSTGRES_PASSWORD@127.0.0.1:5432/taskloom
#
# `--profile app` adds a worker and the HTTP server, built from the Dockerfile. See docs/team.md.
name: taskloom

x-postgres: &postgres
  image: postgres:18
  restart: unless-stopped
  healthcheck:
    test: ["CMD", "pg_isready", "--host", "127.0.0.1"]
    interval: 2s
    retries: 60

x-temporal-tools: &temporal-tools
  image: temporalio/admin-tools:${TEMPORAL_VERSION:-1.32.2}
  restart: on-failure:5
  entrypoint: ["/bin/sh", "-euc"]

x-app: &app
  build: .
  profiles: [app]
  restart: unless-stopped
  init: true
  stop_grace_period: 40s
  depends_on:
    postgres: { condition: service_healthy }
    temporal-namespace: { condition: service_completed_successfully }
  volumes:
    - home:/data # shared, because it holds the key that encrypts secrets
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    TASKLOOM_DATABASE_URL: postgresql://taskloom:${POSTGRES_PASSWORD:-taskloom}@postgres/taskloom
    TASKLOOM_TEMPORAL_UI_URL: ${TASKLOOM_TEMPORAL_UI_URL:-http://127.0.0.1:8233}
    TASKLOOM_LOG_FORMAT: ${TASKLOOM_LOG_FORMAT:-json}
    # Passed on from your shell or from `.env`, where they are set.
    TASKLOOM_CONTEXT_TOKENS:
    TASKLOOM_DEFAULT_TIMEOUT_MIN:
    TASKLOOM_FALLBACK_MODELS:
    TASKLOOM_LOG_LEVEL:
    TASKLOOM_MAX_CONCURRENT_PER_OWNER:
    TASKLOOM_MAX_CONCURRENT_TASKS:
    TASKLOOM_MAX_ROUNDS:
    TASKLOOM_MAX_RUNTIME_MIN:
    TASKLOOM_MAX_TOOL_OUTPUT_CHARS:
    TASKLOOM_MODEL:
    TASKLOOM_MODEL_API:
    TASKLOOM_MODEL_PRICES:
    TASKLOOM_MODEL_RETRY_MIN:
    TASKLOOM_MODEL_RPM:
    TASKLOOM_PERSIST_HISTORY:
    TASKLOOM_PROVIDERS:
    TASKLOOM_PUBLIC_URL:
    TASKLOOM_REQUIRE_FINISH:
    TASKLOOM_RETENTION_DAYS:
    TASKLOOM_SANDBOX:
    TASKLOOM_SANDBOX_IDLE_MIN:
    TASKLOOM_SECRET_KEY:
    TASKLOOM_TASK_QUEUE:
    TASKLOOM_TELEGRAM_API_URL:
    TASKLOOM_TEMPORAL_PLUGINS:
    TASKLOOM_TEMPORAL_START_ACCOUNT:
    TASKLOOM_TOOLS:
    ANTHROPIC_API_KEY:
    AZURE_OPENAI_API_KEY:
    AZURE_OPENAI_ENDPOINT:
    DEEPSEEK_API_KEY:
    GEMINI_API_KEY:
    GOOGLE_API_KEY:
    GROQ_API_KEY:
    MISTRAL_API_KEY:
    OLLAMA_API_KEY:
    OPENAI_API_KEY:
    OPENAI_BASE_URL:
    OPENROUTER_API_KEY:

services:
  postgres:
    <<: *postgres
    command: ["postgres", "-c", "max_connections=200"]
    environment:
      POSTGRES_USER: taskloom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-taskloom}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql"]

  temporal-postgres:
    <<: *postgres
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-taskloom}
    volumes: ["temporal-postgres:/var/lib/postgresql"]

  # Creates Temporal's two databases, or brings their schemas up to date.
  temporal-schema:
    <<: *temporal-tools
    depends_on:
      temporal-postgres: { condition: service_healthy }
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-taskloom}
    command:
      - |
        migrate() {
          tool="temporal-sql-tool --plugin postgres12 --ep temporal-postgres -p 5432 -u temporal --db $$1"
          $$tool create
          $$tool setup-schema -v 0.0
          $$tool update-schema -d "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        migrate temporal temporal
        migrate temporal_visibility visibility

  temporal:
    image: temporalio/server:${TEMPORAL_VERSION:-1.32.2}
    restart: unless-stopped
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: temporal-postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-taskloom}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /dynamic-config.yaml
    configs:
      - { source: temporal-dynamic-config, target: /dynamic-config.yaml }
    ports: ["127.0.0.1:7233:7233"]
    healthcheck:
      test: ["CMD", "nc", "-z", "127.0.0.1", "7233"]
      interval: 3s
      retries: 60

  temporal-namespace:
    <<: *temporal-tools
    depends_on:
      temporal: { condition: service_healthy }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    command:
      - |
        until temporal operator cluster health; do sleep 1; done
        temporal operator namespace describe --namespace default || temporal operator namespace create --namespace default

  temporal-ui:
    image: temporalio/ui:2.54.1
    restart: unless-stopped
    depends_on:
      temporal-namespace: { condition: service_completed_successfully }
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports: ["127.0.0.1:8233:8080"]

  worker:
    <<: *app
    command: ["worker"]

  server:
    <<: *app
    command: ["serve", "--host", "0.0.0.0"]
    ports: ["127.0.0.1:8420:8420"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/readyz')"]
      interval: 10s

configs:
  temporal-dynamic-config: # the server needs the file, even with no setting in it
    content: "{}"

volumes:
  postgres:
  temporal-postgres:
  home:
