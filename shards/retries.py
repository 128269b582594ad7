"""Which failures of a store may pass, and trying again until they do."""

import errno
import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from shards.console import note
from shards.errors import StoreDown, UserError
from shards.filesystems import is_s3, open_url

PATIENCE_SECONDS = 300
"""How long a store that has answered before may stay away. RSC_STORE_PATIENCE overrides it."""
FIRST_PATIENCE_SECONDS = 10
"""The same for a store that has never answered, which is more likely a wrong address."""

_PASSING_CODES = ("RequestTimeout", "IncompleteBody", "BadDigest", "Throttling", "IDPCommunicationError")
"""S3, and STS for a service account, give these status 400."""
_answered: set[type] = set()


class Outage(Enum):
    """A failure that may pass. Its value is what to say of it, and what to do if it lasts."""

    STORE = "no answer from {url}", "Check the store and its address (AWS_ENDPOINT_URL)"
    EXPIRED = "the credentials for {url} have expired", "Renew them (AWS_SESSION_TOKEN and its keys)"
    ENDPOINT = "no answer from the service that gives credentials for {url}", "Check that service"
    NO_CREDENTIALS = "no credentials for {url}", "Check the Pod's Secret or its service account"


def retrying[T](url: str, action: Callable[[AbstractFileSystem, str], T]) -> T:
    """Do `action(fs, path)`. Raises FileNotFoundError, FileExistsError, UserError or StoreDown."""
    fs, path = open_url(url)
    outage, since, pause = None, None, 0.0
    while True:
        try:
            if outage in (Outage.EXPIRED, Outage.NO_CREDENTIALS):
                fs.connect(refresh=True)  # a client looks for credentials only when it is made
            result = _with_reason(fs, path, action)
        except (FileNotFoundError, FileExistsError):
            _answered.add(type(fs))
            raise
        except Exception as error:
            outage = _outage(url, error, fs)
            problem, mend = outage.value[0].format(url=url), outage.value[1]
            patience = _patience(fs, outage)
            if since is None:  # counted from the failure, since a long download may have worked until now
                since = time.monotonic()
                note(f"{problem[0].upper()}{problem[1:]}; trying again for {patience:.0f} s")
            if time.monotonic() - since >= patience:
                raise StoreDown(
                    f"{problem} after {patience:.0f} s ({error}). {mend}, then run the same command again."
                ) from None
            pause = min(2 * pause + 0.2, 5)
            time.sleep(pause * random.uniform(0.5, 1))
        else:
            _answered.add(type(fs))
            return result


def _patience(fs: AbstractFileSystem, outage: Outage) -> float:
    patience = float(os.environ.get("RSC_STORE_PATIENCE", PATIENCE_SECONDS))
    if type(fs) in _answered or outage is Outage.ENDPOINT:  # whose address is the cluster's, and not mistyped
        return patience
    return min(patience, FIRST_PATIENCE_SECONDS)


def _with_reason[T](fs: AbstractFileSystem, path: str, action: Callable[[AbstractFileSystem, str], T]) -> T:
    """s3fs starts a read with HEAD, whose refusal has no body and so no reason. A GET's refusal has one."""
    try:
        return action(fs, path)
    except OSError as error:
        if not (is_s3(fs) and _code(error) == "400"):
            raise
    with suppress(FileNotFoundError):
        fs.cat_file(path, start=0, end=1)
    return action(fs, path)


def _outage(url: str, error: Exception, fs: AbstractFileSystem) -> Outage:
    """The kind of outage. Raises instead if trying again cannot help."""
    kind, code = type(error).__name__, _code(error)
    status = _reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode") or getattr(error, "status", None)
    if status == 412:
        raise FileExistsError(url)
    if code in ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"):
        return Outage.EXPIRED
    if kind == "CredentialRetrievalError" and vars(error)["kwargs"]["provider"] in ("container-role", "iam-role"):
        return Outage.ENDPOINT
    if kind == "NoCredentialsError" and "KUBERNETES_SERVICE_HOST" in os.environ:
        return Outage.NO_CREDENTIALS  # which is also how botocore reports a node's metadata service that is away
    if status in (401, 403) or "Credential" in kind:
        raise UserError(
            f"access to {url} was refused ({error}). Check the credentials "
            "(for S3: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL)."
        ) from None
    if status == 501 and getattr(error.__cause__, "operation_name", None) == "PutObject":
        raise UserError(
            f"the store cannot write {url} ({error}). It must support conditional writes (If-None-Match), as S3 "
            "and MinIO do. Upgrade it, or write to another store or to a volume."
        ) from None
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        raise UserError(f"the disk is full while copying {url}. Free some space.") from None
    if isinstance(error, NotADirectoryError):
        raise UserError(f"{url.rpartition('/')[0]} must be a folder, not a file.") from None
    passing = status in (408, 409, 429) or code in _PASSING_CODES
    refused = status is not None and (status < 500 or status == 501) and not passing
    if refused or isinstance(fs, LocalFileSystem) or isinstance(error, ValueError) or kind == "ParamValidationError":
        raise UserError(f"cannot use {url}: {error}") from None
    return Outage.STORE


def _reply(error: Exception) -> dict[str, Any]:
    """s3fs wraps botocore's error, which holds the reply, in an OSError."""
    reply = getattr(error.__cause__, "response", None)
    return reply if isinstance(reply, dict) else {}


def _code(error: Exception) -> str | None:
    return _reply(error).get("Error", {}).get("Code")
