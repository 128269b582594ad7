"""The fsspec file system of a URL, with the options that S3 and HTTP need."""

import os
from contextlib import suppress
from typing import Any

import fsspec
from fsspec import AbstractFileSystem

from shards.console import note
from shards.errors import UserError

HTTP_SILENCE_SECONDS = 60
"""A download may take any time, but it is tried again if no byte comes for this long."""

_kept: set[AbstractFileSystem] = set()
"""A forked worker that let go of its parent's file system would close the parent's connections."""


def open_url(url: str) -> tuple[AbstractFileSystem, str]:
    """Call it for each request: fsspec keeps one instance a process, and a parent's fails after a fork."""
    try:
        fs, path = fsspec.url_to_fs(url, **_options(url))
    except (ValueError, ImportError) as error:
        raise UserError(f"cannot open {url}: {error}") from None
    _kept.add(fs)
    return fs, path


def is_s3(fs: AbstractFileSystem) -> bool:
    return "s3" in fs.protocol


def create_bucket(fs: AbstractFileSystem, bucket: str) -> None:
    """In the client's region. AWS must be told any region but us-east-1, and refuses to be told that one."""
    region = fs.s3.meta.region_name if is_s3(fs) else None
    is_default = region in (None, "us-east-1", "aws-global")
    note(f"Creating the bucket {bucket} in {'the default region' if is_default else region}")
    with suppress(FileExistsError):
        if not is_s3(fs):
            fs.mkdir(bucket)
        elif is_default:
            fs.call_s3("create_bucket", Bucket=bucket)
        else:
            fs.call_s3("create_bucket", Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": region})


def _options(url: str) -> dict[str, Any]:
    if url.startswith(("s3://", "s3a://")):
        region = os.environ.get("AWS_REGION")  # botocore itself reads only AWS_DEFAULT_REGION
        return {
            "use_listings_cache": False,  # a cached listing hides what other processes write
            "config_kwargs": {"connect_timeout": 5, "read_timeout": 30, "retries": {"total_max_attempts": 1}},
            "client_kwargs": {"region_name": region} if region else {},
        }
    if url.startswith(("http://", "https://")):
        from aiohttp import ClientTimeout

        # By default aiohttp ends any request after 300 s, and ignores HTTPS_PROXY and the like.
        timeout = ClientTimeout(total=None, sock_connect=30, sock_read=HTTP_SILENCE_SECONDS)
        return {"client_kwargs": {"timeout": timeout, "trust_env": True}}
    return {}
