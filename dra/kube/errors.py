"""How a request to the API server fails."""

import json

from dra.api.text import printable


class ApiError(Exception):
    """`status` is the HTTP status, or 0 if no answer came.

    `maybe_applied` says that a write may have landed all the same, or may still land.
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(printable(message, 2000))
        self.status = status
        self.maybe_applied = False
        self.retry_after = 0

    @property
    def transient(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


class NeverSent(ApiError):
    """No connection could be made, so the request has had no effect."""


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The object has changed since it was read, or exists already."""


class Gone(ApiError):
    """The API server no longer has the history that was asked for."""


def error_from(status: int, body: bytes) -> ApiError:
    try:
        message = str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        message = f"HTTP {status}: {body[:200].decode(errors='replace').strip()}"
    return {404: NotFound, 409: Conflict, 410: Gone}.get(status, ApiError)(status, message)
