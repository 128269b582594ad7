"""Distinguish an outage of the Hugging Face hub, which a retry can fix, from a wrong name. Free of torch."""

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

PROBE_TIMEOUT_SECONDS = 10
TRANSIENT_ERROR_CLASSES = {"TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"}
"""Base classes of the HTTP client's errors, by name, since the client is a detail of huggingface_hub."""


def is_hub_outage(error: BaseException, repository: str) -> bool:
    """Return whether loading from `repository` raised `error` because the hub was unavailable.

    transformers can report an outage as a missing file with no cause, so an inconclusive error is followed by a probe.
    """
    if constants.HF_HUB_OFFLINE:
        return False
    if _is_transient_error(error):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json"), timeout=PROBE_TIMEOUT_SECONDS)
    except Exception as probe_error:
        return _is_transient_error(probe_error)
    return False


def _is_transient_error(error: BaseException | None) -> bool:
    if error is None:
        return False
    status_code = getattr(getattr(error, "response", None), "status_code", 0)
    return (
        status_code in (408, 429)
        or status_code >= 500
        or isinstance(error, ConnectionError | TimeoutError)
        or any(base.__name__ in TRANSIENT_ERROR_CLASSES for base in type(error).__mro__)
        or _is_transient_error(error.__cause__)
    )
