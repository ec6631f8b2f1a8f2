# Airflow on Celery, with the store on S3. From the project's root directory:
#   python3 docker/make_secrets.py
#   docker compose -f docker/compose.yaml up --build
name: bayesmill

x-environment: &environment
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run python3 docker/make_secrets.py}
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /tmp/passwords.json
  AIRFLOW__API__BASE_URL: http://127.0.0.1:${BAYESMILL_PORT:-8080}
  AIRFLOW__API__DEFAULT_WRAP: "True"
  AIRFLOW__API__INSTANCE_NAME: bayesmill
  AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run python3 docker/make_secrets.py}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run python3 docker/make_secrets.py}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD}@postgres:5432/airflow
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: ${TASKS_PER_WORKER:-4}
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: 120
  AIRFLOW_CONN_BAYESMILL_S3: >-
    {"conn_type": "bayesmill_s3", "host": "http://seaweedfs:8333", "login": "${S3_ACCESS_KEY}",
    "password": "${S3_SECRET_KEY}", "extra": {"region_name": "us-east-1"}}
  AWS_EC2_METADATA_DISABLED: "true"
  BAYESMILL_STORE: s3://bayesmill/store

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run python3 docker/make_secrets.py}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run python3 docker/make_secrets.py}

x-airflow: &airflow
  image: bayesmill
  pull_policy: never
  init: true
  environment: *environment
  volumes:
    - logs:/opt/airflow/logs
    - ../include/suites:/opt/airflow/include/suites:ro
    - ../include/studies:/opt/airflow/include/studies:ro
    - ../airflow_settings.yaml:/opt/airflow/airflow_settings.yaml:ro
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python3 docker/make_secrets.py}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, airflow], interval: 5s, retries: 24}
    restart: unless-stopped

  redis:
    image: redis:7.2
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?run python3 docker/make_secrets.py}"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 5s, retries: 24}
    restart: unless-stopped

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for keys, so the other ports stay inside the container.
    command:
      - server
      - -s3
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    environment: *s3-keys
    ports: ["127.0.0.1:${BAYESMILL_S3_PORT:-8333}:8333"]
    volumes: [seaweedfs:/data]
    healthcheck: {test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"], interval: 5s, retries: 24}
    restart: unless-stopped

  setup:
    <<: *airflow
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {LOCAL_MODELS: "${LOCAL_MODELS:-0}"}
    command:
      - sh
      - -ec
      - |
        airflow db migrate
        python -m bayesmill.airflow.settings
        python -c "
        import boto3
        s3 = boto3.client('s3')
        if 'bayesmill' not in [bucket['Name'] for bucket in s3.list_buckets()['Buckets']]:
            s3.create_bucket(Bucket='bayesmill')"
    environment:
      <<: [*environment, *s3-keys]
      AWS_ENDPOINT_URL: http://seaweedfs:8333
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      seaweedfs: {condition: service_healthy}

  api-server:
    <<: *airflow
    command:
      - sh
      - -ec
      - |
        (umask 077; printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > "$$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE")
        exec airflow api-server
    environment:
      <<: *environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run python3 docker/make_secrets.py}
    ports: ["127.0.0.1:${BAYESMILL_PORT:-8080}:8080"]

  dag-processor:
    <<: *airflow
    command: [python, -m, bayesmill.airflow.service, dag-processor]

  scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]

  worker:
    <<: *airflow
    command: [python, -m, bayesmill.airflow.service, celery, worker, --skip-serve-logs]
    deploy:
      replicas: ${WORKERS:-2}

volumes:
  logs:
  postgres:
  seaweedfs:
