# The keepfs server. Never built or run: there was no Docker engine where it was written.
#
#   docker build -t keepfs .
#   docker run -v keepfs:/data -v ./tls:/tls:ro -p 8470:8470 -p 8471:8471 \
#     -e KEEPFS_TLS_CERT=/tls/chain.pem -e KEEPFS_TLS_KEY=/tls/key.pem keepfs
#
# It starts only with a certificate, readable by uid 10001, or with KEEPFS_BEHIND_PROXY=true. See docs/server.md.

FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/keepfs && /opt/keepfs/bin/pip install --no-cache-dir "/source[postgres,s3]"

FROM python:3.13-slim
COPY --from=build /opt/keepfs /opt/keepfs
RUN useradd --uid 10001 --user-group --create-home keepfs && install -d -m 700 -o keepfs -g keepfs /data
ENV PATH=/opt/keepfs/bin:$PATH \
    KEEPFS_DATA_DIR=/data \
    KEEPFS_LISTEN=0.0.0.0:8470
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8470 8471
# A certificate does not name 127.0.0.1, so it is not checked. No token is sent.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30s CMD ["python", "-c", "import httpx, os; \
scheme = 'https' if os.getenv('KEEPFS_TLS_CERT') else 'http'; \
port = os.environ['KEEPFS_LISTEN'].rpartition(':')[2]; \
httpx.get(f'{scheme}://127.0.0.1:{port}/readyz', verify=False, trust_env=False).raise_for_status()"]
ENTRYPOINT ["keepfs"]
CMD ["serve"]
