ARG BASE=docker.io/library/python:3.11-slim

FROM $BASE AS build
WORKDIR /src
RUN python -m venv /opt/muster
COPY pyproject.toml requirements.lock README.md ./
COPY controller controller
COPY webhooks webhooks
# As constraints, the lock file fixes the versions and brings in no development tool.
RUN /opt/muster/bin/pip install --no-cache-dir --no-compile --constraint requirements.lock .
COPY config/image/prune.sh ./
RUN sh prune.sh /opt/muster

FROM $BASE
COPY --from=build /opt/muster /opt/muster
COPY config/image/check.py config/image/devices.yaml /opt/muster/check/
RUN useradd --uid 65532 --no-create-home --no-log-init muster && /opt/muster/bin/python /opt/muster/check/check.py
# Any user id will do, though another than this one has no entry in /etc/passwd to give it a home.
ENV PATH=/opt/muster/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
CMD ["muster", "controller"]
