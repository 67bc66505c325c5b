# The keepfs server with PostgreSQL and an S3 server. Never run: there was no Docker engine where it was written.
#
#   for name in KEEPFS_ADMIN_TOKEN POSTGRES_PASSWORD S3_SECRET; do echo "$name=$(openssl rand -hex 32)"; done > .env
#   docker compose up -d --build
#
# The control plane is then http://127.0.0.1:8470, on this machine only: give other machines a proxy that ends TLS.
# This one SeaweedFS does not sync each write, so a power cut can lose chunks. For real data, see docs/runbook.md.

name: keepfs

x-s3-credentials: &s3-credentials
  AWS_ACCESS_KEY_ID: keepfs
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?see the top of compose.yaml}
  AWS_DEFAULT_REGION: us-east-1

services:
  server:
    build: .
    environment:
      <<: *s3-credentials
      KEEPFS_ADMIN_TOKEN: ${KEEPFS_ADMIN_TOKEN:?see the top of compose.yaml}
      KEEPFS_BEHIND_PROXY: "true"
      KEEPFS_DATABASE: postgresql://keepfs@postgres:5432/keepfs
      KEEPFS_CHUNKS: s3://keepfs?endpoint=http://s3:8333
      PGPASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    ports:
      - 127.0.0.1:8470:8470
      - 8471:8471 # the data plane, which has mutual TLS of its own
    volumes:
      - server:/data
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy
      bucket:
        condition: service_completed_successfully

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: keepfs
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=keepfs]
      interval: 2s
      retries: 30
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    # Its other ports ask for no password, so they stay inside the container.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0
      -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment: *s3-credentials
    volumes:
      - s3:/data
    restart: unless-stopped

  # Makes the bucket, once the S3 server answers.
  bucket:
    build: .
    environment:
      <<: *s3-credentials
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_RETRY_MODE: standard
      AWS_MAX_ATTEMPTS: "20"
    entrypoint:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "keepfs" not in [bucket["Name"] for bucket in s3.list_buckets().get("Buckets", [])]:
            s3.create_bucket(Bucket="keepfs")
    healthcheck:
      disable: true
    depends_on: [s3]

volumes:
  server:
  postgres:
  s3:
