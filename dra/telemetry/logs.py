"""Logs as text or JSON. A record is one line, whatever is in it, and names its claim's trace."""

import json
import logging
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from dra.api.errors import InputError, exception_text
from dra.api.redaction import redacted
from dra.api.text import printable
from dra.telemetry.ids import Subject, trace_id

FORMATS = ("text", "json")
LEVELS = ("debug", "info", "warning", "error")

_LONGEST_FIELD = 16_000
_MOST_CAUSES = 5

_claims: ContextVar[Sequence[Subject]] = ContextVar("claims", default=())
_parameters: ContextVar[object] = ContextVar("parameters", default=None)


@contextmanager
def about(claims: Sequence[Subject]) -> Iterator[None]:
    """What is logged in the block, or in a task that it starts, is about these claims."""
    token = _claims.set(claims)
    try:
        yield
    finally:
        _claims.reset(token)


@contextmanager
def concealing(parameters: object) -> Iterator[None]:
    """Around a call into an extension that is given these parameters."""
    token = _parameters.set(parameters)
    try:
        yield
    finally:
        _parameters.reset(token)


def concealed(text: str) -> str:
    """An exception's text, without the values that the present call was given."""
    return redacted(text, _parameters.get())


def configure_logging(log_format: str = "text", level: str = "info") -> None:
    """Log to stderr, in place of any earlier set-up. Raises InputError."""
    for what, value, choices in (("format", log_format, FORMATS), ("level", level, LEVELS)):
        if value.lower() not in choices:
            raise InputError(f"Unknown log {what} {value!r}. Choose one of {', '.join(choices)}.")
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format.lower() == "json" else TextFormatter())
    # At their debug level, libraries log requests' bodies, and parameters are in those.
    threshold = logging.getLevelNamesMapping()[level.upper()]
    for library in ("asyncio", "grpc", "urllib3"):
        logging.getLogger(library).setLevel(max(threshold, logging.INFO))
    # The exporters log each retry. The export queue reports losses, once a minute.
    exporters = logging.getLogger("opentelemetry.exporter")
    exporters.setLevel(threshold if threshold == logging.DEBUG else logging.CRITICAL)
    logging.basicConfig(level=threshold, handlers=[handler], force=True)
    logging.captureWarnings(True)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: text[:_LONGEST_FIELD] for name, text in _fields(record).items()}
        return json.dumps(fields)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: printable(text, _LONGEST_FIELD) for name, text in _fields(record).items()}
        del fields["logger"]
        head = (fields.pop("time"), fields.pop("level").upper(), fields.pop("message"))
        return " ".join((*head, *(f"{name}={text}" for name, text in fields.items())))


def _fields(record: logging.LogRecord) -> dict[str, str]:
    seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    fields = {
        "time": f"{seconds}.{int(record.msecs):03d}Z",
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage(),
    }
    if claims := _claims.get():
        first, *others = claims
        fields["claim"] = f"{first.namespace}/{first.name}"
        fields["trace_id"] = trace_id(first.uid)
        if others:
            fields["other_trace_ids"] = ",".join(trace_id(claim.uid) for claim in others)
    if record.exc_info and record.exc_info[1]:
        fields["exception"] = _describe(record.exc_info[1])
    return fields


def _describe(error: BaseException | None) -> str:
    """Like a traceback, except that one would print a ValidationError with its values."""
    parts: list[str] = []
    while error and len(parts) < _MOST_CAUSES:
        frames = "".join(traceback.format_tb(error.__traceback__))
        parts.append(f"{type(error).__name__}: {concealed(exception_text(error))}\n{frames}")
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return "caused by ".join(parts).rstrip()
