FROM python:3.11-slim AS build
WORKDIR /src
RUN python -m venv /opt/muster
COPY pyproject.toml requirements.lock README.md ./
COPY controller controller
COPY webhooks webhooks
# As constraints, the lock file fixes the versions and brings in no development tool.
RUN /opt/muster/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/muster /opt/muster
RUN useradd --uid 65532 --no-create-home --no-log-init muster
# Any user id will do, though another than this one has no entry in /etc/passwd to give it a home.
ENV PATH=/opt/muster/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
CMD ["muster", "controller"]
