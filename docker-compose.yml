# docs/deployment.md is the manual.

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-textblind: &textblind
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [default, queue]
  depends_on: [redis]
  stop_grace_period: 1m

# A name with no value comes from the shell or from .env, and is otherwise unset.
x-settings: &settings
  TEXTBLIND_REDIS_URL: ${TEXTBLIND_REDIS_URL:-redis://redis:6379/0}
  HF_HUB_OFFLINE:
  HF_TOKEN:
  TEXTBLIND_ALLOW_FAILED_CIRCUIT:
  TEXTBLIND_ALLOWED_DEFENSES:
  TEXTBLIND_ALLOWED_HOSTS:
  TEXTBLIND_BATCH_SIZE:
  TEXTBLIND_CIRCUIT:
  TEXTBLIND_COMPILE:
  TEXTBLIND_CORS_ORIGINS:
  TEXTBLIND_DEFENSE:
  TEXTBLIND_DEVICE:
  TEXTBLIND_FRONT_ENDS:
  TEXTBLIND_LABEL_CACHE_SIZE:
  TEXTBLIND_LOG_LEVEL:
  TEXTBLIND_MAX_ANSWER_BYTES:
  TEXTBLIND_MAX_BYTES_IN_FLIGHT:
  TEXTBLIND_MAX_CHAT_TOKENS:
  TEXTBLIND_MAX_CHATS:
  TEXTBLIND_MAX_IMAGE_BYTES:
  TEXTBLIND_MAX_IMAGE_PIXELS:
  TEXTBLIND_MAX_IMAGE_SIDE:
  TEXTBLIND_MAX_IMAGES:
  TEXTBLIND_MAX_LABELS:
  TEXTBLIND_MAX_MINING_PHOTOS:
  TEXTBLIND_MAX_PENDING_JOBS:
  TEXTBLIND_MAX_PENDING_PHOTO_BYTES:
  TEXTBLIND_MAX_PIXELS_IN_FLIGHT:
  TEXTBLIND_MAX_PROMPTS:
  TEXTBLIND_MAX_PROMPTS_WAITING:
  TEXTBLIND_MAX_QUEUE:
  TEXTBLIND_MAX_REQUEST_BYTES:
  TEXTBLIND_MAX_TEMPLATES:
  TEXTBLIND_MAX_TEXTS:
  TEXTBLIND_MODEL:
  TEXTBLIND_PRECISION:
  TEXTBLIND_SHUTDOWN_GRACE:
  TEXTBLIND_TRUSTED_PROXIES: ${TEXTBLIND_TRUSTED_PROXIES:-*} # only the proxy publishes a port
  TEXTBLIND_UPLOAD_TIMEOUT:
  TEXTBLIND_VLM:
  TEXTBLIND_VLM_CIRCUIT:
  TEXTBLIND_VLM_MAX_SIDE:

services:
  proxy:
    <<: *service
    image: haproxy:3.0-alpine
    ports: ["${API_BIND:-127.0.0.1}:${API_PORT:-8000}:8000"]
    volumes: ["./docker/proxy:/usr/local/etc/haproxy:ro"]
    depends_on: [api]
    stop_grace_period: 1m
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:8000/proxyz"]

  api:
    <<: *textblind
    environment:
      <<: *settings
      TEXTBLIND_ADMIN_TOKEN:
      TEXTBLIND_API_KEY:
      TEXTBLIND_API_KEYS:
    volumes: ["models:/models", "data:/data"]

  worker:
    <<: *textblind
    command: [worker]
    environment: *settings
    volumes: ["models:/models"]
    cpu_shares: 128 # mining yields the CPU to serving
    healthcheck:
      test: [CMD, textblind, worker, --check]
      interval: 30s
      timeout: 20s
      start_period: 30m

  redis:
    <<: *service
    image: redis:7.4-alpine
    # A job is on disk before it is acknowledged, and is never evicted. Snapshots would keep deleted photos.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction]
    networks: [queue]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    ports: ["${MONITORING_BIND:-127.0.0.1}:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./docker/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    # Read-only and without accounts: there is no password to ship, and no state to keep.
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/textblind.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    ports: ["${MONITORING_BIND:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./docker/grafana/datasources.yml:/etc/grafana/provisioning/datasources/textblind.yml:ro
      - ./docker/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/textblind.yml:ro
      - ./docker/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    healthcheck:
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:3000/api/health"]

networks:
  queue: # Redis has no password, so only the API and the worker are on its network
    internal: true

volumes:
  data:
  models:
  prometheus:
  redis:
