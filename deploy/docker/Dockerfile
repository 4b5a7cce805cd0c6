# Puts headroom on a base of your choice. The released image is built by scripts/release.
# From the repository's root: docker build -f deploy/docker/Dockerfile -t headroom .
# The base needs glibc, since NVIDIA's library does not load under musl.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY LICENSE README.md pyproject.toml ./
COPY alerts/runbooks alerts/runbooks
COPY dashboards/json dashboards/json
COPY exporter exporter
COPY release/locks release/locks
RUN python3 -m venv /opt/headroom \
 && /opt/headroom/bin/pip install --no-cache-dir --require-hashes -r release/locks/requirements.txt \
 && /opt/headroom/bin/pip install --no-cache-dir --no-deps . \
 && /opt/headroom/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/headroom /opt/headroom
ENV PATH=/opt/headroom/bin:$PATH \
    HEADROOM_LISTEN=:9849
# The official base has no bytecode, and a read-only container would compile the library at each start.
# The state directory's group lets root write there without CAP_DAC_OVERRIDE.
RUN python3 -m compileall -qq -x 'site-packages|idlelib|lib2to3|/test/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && install -d -o 65532 -g 0 -m 0775 /var/lib/headroom
USER 65532:65532
EXPOSE 9849
ENTRYPOINT ["headroom"]
CMD ["serve"]
