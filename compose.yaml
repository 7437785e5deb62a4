# `docker compose up` needs no set-up. docs/compose.md is the manual, and .env.example lists the settings.
name: taugrid

x-hardened: &hardened
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-taugrid: &taugrid
  <<: *hardened
  image: ${TAUGRID_IMAGE:-taugrid:local}
  pull_policy: never # The `secrets` and `tool-server-image` services build the images.
  read_only: true
  tmpfs: [/tmp]
  init: true

x-tool-server: &tool-server
  <<: *taugrid
  image: ${TAUGRID_TOOL_SERVER_IMAGE:-taugrid-tool-server:local}

x-build: &build
  context: .
  dockerfile: services/Dockerfile
  args:
    PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.15-slim}

x-service-settings: &service-settings
  TAUGRID_TOKEN_FILE: /secrets/own/token
  TAUGRID_DATABASE_FILE: /secrets/db/url
  TAUGRID_ALLOWED_HOSTS: ${TAUGRID_ALLOWED_HOSTS:-}

x-domain-settings: &domain-settings
  <<: *service-settings
  TAUGRID_FAULT_INTENSITY: ${TAUGRID_FAULT_INTENSITY:-}
  TAUGRID_TIME_SCALE: ${TAUGRID_TIME_SCALE:-}
  TAUGRID_EXPIRE_AFTER: ${TAUGRID_EXPIRE_AFTER:-}
  TAUGRID_SANDBOX: ${TAUGRID_SANDBOX:-on} # The ports are published on loopback only.

x-postgres: &postgres
  <<: *hardened
  image: ${POSTGRES_IMAGE:-postgres:17}
  user: postgres
  stop_signal: SIGINT # On SIGTERM it would wait for its clients to disconnect.
  environment:
    POSTGRES_USER: taugrid
    POSTGRES_PASSWORD_FILE: /secrets/db/password
  depends_on:
    secrets: {condition: service_completed_successfully}
  healthcheck:
    # Uses TCP, because during initialisation PostgreSQL listens only on its Unix socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=taugrid]
    interval: 3s
    start_period: 60s

x-vllm: &vllm
  entrypoint: [vllm, serve]
  shm_size: 8g
  networks: [models]
  volumes:
    - ${MODEL_CACHE:-model-cache}:/root/.cache/huggingface
    - ${ADAPTERS:-adapters}:/adapters:ro
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
    interval: 10s
    timeout: 10s
    start_period: 60m # The first start downloads the model.

x-vllm-settings: &vllm-settings
  HF_TOKEN: ${HF_TOKEN:-}
  VLLM_NO_USAGE_STATS: "1"

x-vllm-gpu: &vllm-gpu
  <<: *vllm
  profiles: [gpu]
  image: ${VLLM_IMAGE:-vllm/vllm-openai:v0.36.0}
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

services:
  # Runs once at each start. Each secret has a separate volume, so a service mounts only its secrets.
  secrets:
    <<: *taugrid
    build: *build
    entrypoint: [python, -m, taugrid_services.make_secrets, /secrets]
    user: root # New volumes belong to root.
    network_mode: none
    restart: "no"
    healthcheck: {disable: true}
    volumes:
      - retail-token:/secrets/retail-token
      - retail-db-login:/secrets/retail-db
      - airline-token:/secrets/airline-token
      - airline-db-login:/secrets/airline-db
      - telecom-token:/secrets/telecom-token
      - telecom-db-login:/secrets/telecom-db
      - harness-token:/secrets/harness-token
      - harness-db-login:/secrets/harness-db

  # Exits at once. It builds the image that the tool servers share, whichever of them is started.
  tool-server-image:
    <<: *tool-server
    build:
      <<: *build
      target: tool-server
    entrypoint: ["true"]
    network_mode: none
    restart: "no"
    healthcheck: {disable: true}

  retail:
    <<: *tool-server
    command: serve --all-of retail --host 0.0.0.0
    environment:
      <<: *domain-settings
      TAUGRID_FAULTS: ${RETAIL_FAULTS:-${TAUGRID_FAULTS:-}}
    ports: ["127.0.0.1:${RETAIL_PORT:-8701}:8700"]
    networks: [default, retail-db]
    volumes: ["datasets:/data:ro", "retail-token:/secrets/own:ro", "retail-db-login:/secrets/db:ro"]
    depends_on:
      retail-db: {condition: service_healthy}
      tool-server-image: {condition: service_completed_successfully}

  airline:
    <<: *tool-server
    command: serve --all-of airline --host 0.0.0.0
    environment:
      <<: *domain-settings
      TAUGRID_FAULTS: ${AIRLINE_FAULTS:-${TAUGRID_FAULTS:-}}
    ports: ["127.0.0.1:${AIRLINE_PORT:-8702}:8700"]
    networks: [default, airline-db]
    volumes: ["datasets:/data:ro", "airline-token:/secrets/own:ro", "airline-db-login:/secrets/db:ro"]
    depends_on:
      airline-db: {condition: service_healthy}
      tool-server-image: {condition: service_completed_successfully}

  telecom:
    <<: *tool-server
    command: serve --all-of telecom --host 0.0.0.0
    environment:
      <<: *domain-settings
      TAUGRID_FAULTS: ${TELECOM_FAULTS:-${TAUGRID_FAULTS:-}}
    ports: ["127.0.0.1:${TELECOM_PORT:-8703}:8700"]
    networks: [default, telecom-db]
    volumes: ["datasets:/data:ro", "telecom-token:/secrets/own:ro", "telecom-db-login:/secrets/db:ro"]
    depends_on:
      telecom-db: {condition: service_healthy}
      tool-server-image: {condition: service_completed_successfully}

  harness:
    <<: *taugrid
    command: service --host 0.0.0.0 --port 8600
    environment:
      <<: *service-settings
      HEALTH_PORT: "8600"
      TAUGRID_SERVERS: retail=http://retail:8700,airline=http://airline:8700,telecom=http://telecom:8700
      TAUGRID_SERVER_TOKEN_RETAIL_FILE: /secrets/retail/token
      TAUGRID_SERVER_TOKEN_AIRLINE_FILE: /secrets/airline/token
      TAUGRID_SERVER_TOKEN_TELECOM_FILE: /secrets/telecom/token
      TAUGRID_AGENT_API_BASE: ${TAUGRID_AGENT_API_BASE:-http://agent-model:8000/v1}
      TAUGRID_USER_API_BASE: ${TAUGRID_USER_API_BASE:-http://user-model:8000/v1}
      # Inherited from the environment, if set.
      TAUGRID_ALLOWED_ENDPOINTS:
      HOSTED_VLLM_API_KEY:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      GEMINI_API_KEY:
      OPENROUTER_API_KEY:
    ports: ["127.0.0.1:${HARNESS_PORT:-8600}:8600"]
    networks: [default, models, harness-db]
    volumes:
      - datasets:/data
      - harness-token:/secrets/own:ro
      - harness-db-login:/secrets/db:ro
      - retail-token:/secrets/retail:ro
      - airline-token:/secrets/airline:ro
      - telecom-token:/secrets/telecom:ro
    depends_on:
      harness-db: {condition: service_healthy}
      retail: {condition: service_healthy}
      airline: {condition: service_healthy}
      telecom: {condition: service_healthy}

  retail-db:
    <<: *postgres
    networks: [retail-db]
    volumes: ["retail-db:/var/lib/postgresql/data", "retail-db-login:/secrets/db:ro"]

  airline-db:
    <<: *postgres
    networks: [airline-db]
    volumes: ["airline-db:/var/lib/postgresql/data", "airline-db-login:/secrets/db:ro"]

  telecom-db:
    <<: *postgres
    networks: [telecom-db]
    volumes: ["telecom-db:/var/lib/postgresql/data", "telecom-db-login:/secrets/db:ro"]

  harness-db:
    <<: *postgres
    networks: [harness-db]
    volumes: ["harness-db:/var/lib/postgresql/data", "harness-db-login:/secrets/db:ro"]

  agent-model:
    <<: *vllm-gpu
    command: >-
      ${AGENT_MODEL:-Qwen/Qwen3-8B}
      --enable-auto-tool-choice
      --tool-call-parser ${AGENT_TOOL_PARSER:-hermes}
      --reasoning-parser=${AGENT_REASONING_PARSER-qwen3}
      --max-model-len ${AGENT_CONTEXT:-32768}
      --gpu-memory-utilization ${AGENT_GPU_SHARE:-0.45}
      --tensor-parallel-size ${AGENT_TENSOR_PARALLEL:-1}
      ${AGENT_LORAS:+--enable-lora --max-lora-rank ${LORA_RANK:-64} --lora-modules ${AGENT_LORAS}}
      ${AGENT_VLLM_ARGS:-}
    environment:
      <<: *vllm-settings
      CUDA_VISIBLE_DEVICES: ${AGENT_GPUS:-0}

  user-model:
    <<: *vllm-gpu
    command: >-
      ${USER_MODEL:-Qwen/Qwen3-32B-AWQ}
      --enable-auto-tool-choice
      --tool-call-parser ${USER_TOOL_PARSER:-hermes}
      --reasoning-parser=${USER_REASONING_PARSER-qwen3}
      --max-model-len ${USER_CONTEXT:-32768}
      --gpu-memory-utilization ${USER_GPU_SHARE:-0.45}
      --tensor-parallel-size ${USER_TENSOR_PARALLEL:-1}
      ${USER_LORAS:+--enable-lora --max-lora-rank ${LORA_RANK:-64} --lora-modules ${USER_LORAS}}
      ${USER_VLLM_ARGS:-}
    environment:
      <<: *vllm-settings
      CUDA_VISIBLE_DEVICES: ${USER_GPUS:-0}
    depends_on:
      # vLLM measures free GPU memory at start-up, so the two servers must start in sequence.
      agent-model: {condition: service_healthy}

  # One small model serves as both the agent and the user.
  cpu-model:
    <<: *vllm
    profiles: [cpu]
    image: ${VLLM_CPU_IMAGE:-vllm/vllm-openai-cpu:v0.36.0-x86_64}
    command: >-
      ${CPU_MODEL:-Qwen/Qwen3-0.6B}
      --enable-auto-tool-choice
      --tool-call-parser hermes
      --reasoning-parser qwen3
      --max-model-len ${CPU_CONTEXT:-16384}
      ${CPU_VLLM_ARGS:-}
    environment:
      <<: *vllm-settings
      VLLM_CPU_KVCACHE_SPACE: ${CPU_CACHE_GIB:-4}
    cap_add: [SYS_NICE]
    networks:
      models:
        aliases: [agent-model, user-model]

networks:
  models:
  retail-db: {internal: true}
  airline-db: {internal: true}
  telecom-db: {internal: true}
  harness-db: {internal: true}

volumes:
  datasets:
  model-cache:
  adapters:
  retail-db:
  retail-db-login:
  retail-token:
  airline-db:
  airline-db-login:
  airline-token:
  telecom-db:
  telecom-db-login:
  telecom-token:
  harness-db:
  harness-db-login:
  harness-token:
