"""The exception for each error code of the SDK server."""

from __future__ import annotations

from corral._actor.errors import ResourceError


class RunnerError(Exception):
    """Corral refused a request, or could not carry it out."""

    __module__ = "corral.runner"


class UnknownAppException(RunnerError):
    """No job has the handle."""

    __module__ = "corral.runner"


# The codes are those of internal/sdkserver/errors.go. Two are not in the table: FAILED raises the
# general error of the API in use, and RAISED means that a callback's own exception is the cause.
FAILED, RAISED = "failed", "raised"
INVALID = "invalid"

EXCEPTIONS: dict[str, type[Exception]] = {
    INVALID: ValueError,
    "no_room": ResourceError,
    "timeout": TimeoutError,
    "unknown_job": UnknownAppException,
}
