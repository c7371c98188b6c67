# The Python example with all that it needs. The passwords are for a laptop: only loopback reaches the ports.
name: garenne-shop
services:
  rabbitmq:
    image: docker.io/library/rabbitmq:4.3-management
    # The broker finds its data by this name.
    hostname: rabbitmq
    environment: {RABBITMQ_DEFAULT_USER: shop, RABBITMQ_DEFAULT_PASS: shop}
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]
    healthcheck:
      # Not rabbitmq-diagnostics: as root it can write an Erlang cookie that the broker may not read.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/5672"]
      interval: 2s
      retries: 60

  postgres:
    image: docker.io/library/postgres:18
    environment: {POSTGRES_USER: shop, POSTGRES_PASSWORD: shop}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=shop]
      interval: 2s
      retries: 60

  sidecar:
    build: {context: .., target: sidecar}
    environment:
      AMQP_URL: amqp://shop:shop@rabbitmq:5672
      GARENNE_DATABASE_URL: postgres://shop:shop@postgres:5432/shop
      GARENNE_MANIFESTS: /events.yaml
      GARENNE_TARGET: http://127.0.0.1:8000/events/{type}
      GARENNE_PROBE_LISTEN: 127.0.0.1:7071
    # The application's port, since the two share a network, as in a pod.
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["./python/events.yaml:/events.yaml:ro"]
    tmpfs: [/tmp]
    stop_grace_period: 30s
    healthcheck:
      # It passes once the schema is migrated.
      test: [CMD, /garenne-sidecar, check]
      interval: 2s
      timeout: 5s
      retries: 30
    depends_on:
      rabbitmq: {condition: service_healthy}
      postgres: {condition: service_healthy}

  shop:
    build: python
    command: [uvicorn, "app:app", --host=0.0.0.0, --port=8000]
    environment:
      DATABASE_URL: postgres://shop:shop@postgres:5432/shop
      SECONDS_TO_PAY: "60"
    network_mode: service:sidecar
    depends_on:
      sidecar: {condition: service_healthy, restart: true}

volumes:
  rabbitmq: {}
  postgres: {}
