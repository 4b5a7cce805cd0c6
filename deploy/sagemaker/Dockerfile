# Adds headroom to an inference image. From the repository's root; see docs/deploying/sagemaker.md:
#   docker build -f deploy/sagemaker/Dockerfile -t IMAGE --build-arg BASE=YOUR_IMAGE \
#     --build-arg SERVER_ENTRYPOINT='python /usr/local/bin/dockerd-entrypoint.py' .
ARG BASE

FROM ${BASE} AS build
USER root
ARG PYTHON=python3
WORKDIR /headroom-source
COPY LICENSE README.md pyproject.toml ./
COPY alerts/runbooks alerts/runbooks
COPY dashboards/json dashboards/json
COPY exporter exporter
COPY release/locks release/locks
# An environment of its own, which stays off PATH: the server's Python and packages are untouched.
RUN unset PYTHONPATH \
 && "$PYTHON" -m venv /opt/headroom \
 && /opt/headroom/bin/pip install --no-cache-dir --require-hashes -r release/locks/requirements.txt \
 && /opt/headroom/bin/pip install --no-cache-dir --no-deps . \
 && /opt/headroom/bin/pip uninstall --yes pip setuptools
# A Dockerfile cannot refer to its base's ENTRYPOINT, so it is given: as shell words, or empty if there is none.
ARG SERVER_ENTRYPOINT
RUN printf '#!/bin/sh\nexec /opt/headroom/bin/headroom run -- %s "$@"\n' \
      "${SERVER_ENTRYPOINT?give the ENTRYPOINT of the base image with --build-arg}" > /opt/headroom/entrypoint \
 && sh -n /opt/headroom/entrypoint \
 && chmod 755 /opt/headroom/entrypoint

FROM ${BASE}
COPY --from=build /opt/headroom /opt/headroom
# Two summaries a minute, so that each of an alarm's periods has one.
ENV HEADROOM_LOG_FORMAT=json \
    HEADROOM_LOG_SUMMARY_INTERVAL=30s
ENTRYPOINT ["/opt/headroom/entrypoint"]
CMD ["serve"]
