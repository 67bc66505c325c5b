"""A chunk store in an S3 bucket, under a prefix. Credentials come from where the AWS SDK looks for them."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from keepfs.server.storage.blobs import is_word

_FULL_CODES = {"QuotaExceeded", "InsufficientStorage", "XMinioStorageFull", "XMinioAdminBucketQuotaExceeded"}
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=20,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=64,
    # Chunks have hashes of their own, and not every service that speaks S3 knows the newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class S3Blobs:
    def __init__(self, bucket: str, prefix: str, endpoint: str | None = None, region: str | None = None) -> None:
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        with self._as_os_errors():
            self._client = boto3.Session().client("s3", endpoint_url=endpoint, region_name=region, config=_CONFIG)

    def put(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        with self._as_os_errors():
            self._client.put_object(Body=b"".join(parts), **self._object(name))

    def get(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        last = "" if length is None else start + max(length, 1) - 1
        part = {"Range": f"bytes={start}-{last}"} if start or length is not None else {}
        with self._as_os_errors():
            try:
                return bytes(self._client.get_object(**self._object(name), **part)["Body"].read()[:length])
            except ClientError as error:
                if _code(error) == "InvalidRange":
                    return b""
                raise

    def delete(self, name: str) -> None:
        with self._as_os_errors():
            self._client.delete_object(**self._object(name))

    def list(self, kind: str) -> Iterator[tuple[str, float]]:
        for found in self._listed(f"{self._prefix}{kind}/", "Contents"):
            if is_word(key := found["Key"].rpartition("/")[2]):
                yield f"{kind}/{key}", found["LastModified"].timestamp()

    def kinds(self) -> Iterator[str]:
        found = self._listed(self._prefix, "CommonPrefixes")
        return filter(is_word, (one["Prefix"][len(self._prefix) : -1] for one in found))

    def _listed(self, prefix: str, field: str) -> Iterator[Any]:
        """Lists one level only, so that another installation under a longer prefix is never touched."""
        with self._as_os_errors():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                yield from page.get(field, ())

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _as_os_errors(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise OSError(_errno_of(error), f"bucket {self._bucket}: {error}") from error
        except BotoCoreError as error:
            raise OSError(errno.EIO, f"bucket {self._bucket}: {' '.join(str(error).split())}") from error


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _errno_of(error: ClientError) -> int:
    if _code(error) == "NoSuchKey":
        return errno.ENOENT
    return errno.ENOSPC if _code(error) in _FULL_CODES else errno.EIO
