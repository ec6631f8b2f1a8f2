# One image for every Airflow service. Build it from the project's root directory.
FROM python:3.14-slim-trixie

# Set to 1 to add torch and transformers, for local/ models. They take several gigabytes.
ARG LOCAL_MODELS=0

ENV AIRFLOW_HOME=/opt/airflow \
    AIRFLOW__CORE__LOAD_EXAMPLES=False \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1

# 50000 is the user that Airflow's Helm chart runs as.
RUN useradd --uid 50000 --gid 0 --create-home airflow \
    && install --directory --owner airflow --group 0 --mode 775 /opt/airflow /opt/airflow/logs

COPY requirements.txt requirements-local.txt /tmp/source/
RUN pip install --no-deps -r /tmp/source/requirements.txt \
    && if [ "$LOCAL_MODELS" = 1 ]; then pip install -c /tmp/source/requirements-local.txt torch transformers accelerate; fi

COPY . /tmp/source
RUN pip install --no-deps /tmp/source && rm -r /tmp/source

WORKDIR /opt/airflow
COPY airflow_settings.yaml ./
COPY dags dags
COPY plugins plugins
COPY include/suites include/suites
COPY include/studies include/studies

USER 50000
CMD ["airflow", "--help"]
