# Build from the repository's root. The default target is the full image, with every extra.
# The `tool-server` target is a smaller image for `taugrid serve`.
ARG PYTHON_IMAGE=python:3.15-slim

FROM ${PYTHON_IMAGE} AS base
WORKDIR /home/taugrid
RUN python -m venv /opt/taugrid && useradd --uid 10001 taugrid && install -d -o taugrid /home/taugrid /data
ENV PATH=/opt/taugrid/bin:$PATH PYTHONUNBUFFERED=1 TAUGRID_CACHE=/data HEALTH_PORT=8700

# The source has its own stage, so that editing it reinstalls no dependency.
FROM base AS project
COPY . .
RUN pip install --quiet --no-cache-dir --no-deps --prefix /project .

FROM base AS tool-server-dependencies
HEALTHCHECK --interval=5s --timeout=10s --start-period=120s \
    CMD python -IS -c "import http.client as h; c = h.HTTPConnection('127.0.0.1', $HEALTH_PORT); c.request('GET', '/healthz'); assert c.getresponse().status == 200"
ENTRYPOINT ["taugrid"]
COPY pyproject.toml constraints.txt services/list_requirements.py ./
RUN python list_requirements.py tool-server > requirements.txt \
    && pip install --quiet --no-cache-dir --constraint constraints.txt --requirement requirements.txt

FROM tool-server-dependencies AS tool-server
USER 10001
COPY --from=project /project /opt/taugrid

FROM tool-server-dependencies
RUN python list_requirements.py full > requirements.txt \
    && pip install --quiet --no-cache-dir --constraint constraints.txt --requirement requirements.txt
USER 10001
COPY --from=project /project /opt/taugrid
