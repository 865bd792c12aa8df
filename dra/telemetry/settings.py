"""The standard OTEL_* variables that say whether, where and how much to trace.

As the specification asks, a value that cannot be used gets a warning and then counts as unset.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

log = logging.getLogger(__name__)

OTLP, OTLP_GRPC, ZIPKIN = "otlp", "otlp over grpc", "zipkin_json"

_EXPORTERS = {"otlp": OTLP, "zipkin": ZIPKIN, "zipkin_json": ZIPKIN, "none": None}
_ZIPKIN_ENDPOINT = "OTEL_EXPORTER_ZIPKIN_ENDPOINT"
_TRACES_ENDPOINT = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
_BASE_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
_SAMPLERS = ("always_on", "always_off", "traceidratio")


@dataclass(frozen=True)
class Settings:
    """Where spans go, which share of the claims is traced, and how spans are batched."""

    exporter: str
    # None for the exporter's default.
    endpoint: str | None
    ratio: float
    delay_seconds: float
    queue_size: int
    batch_size: int


class _ValueRule(NamedTuple):
    """The values that a variable may have."""

    expected: str
    # It may raise ValueError instead of returning False.
    allows: Callable[[str], bool]


def _one_of(*choices: str) -> _ValueRule:
    return _ValueRule(f"one of {', '.join(choices)}", lambda value: value.lower() in choices)


def _between(least: float, most: float, parse: Callable[[str], float] = float) -> _ValueRule:
    what = "a whole number" if parse is int else "a number"
    return _ValueRule(f"{what} from {least} to {most}", lambda value: least <= parse(value) <= most)


def _for_otlp(name: str, rule: _ValueRule) -> dict[str, _ValueRule]:
    return {f"OTEL_EXPORTER_OTLP_{signal}{name}": rule for signal in ("", "TRACES_")}


_LIMITS = (
    *("ATTRIBUTE_COUNT", "ATTRIBUTE_VALUE_LENGTH", "EVENT_ATTRIBUTE_COUNT", "LINK_ATTRIBUTE_COUNT"),
    *("SPAN_ATTRIBUTE_COUNT", "SPAN_ATTRIBUTE_VALUE_LENGTH", "SPAN_EVENT_COUNT", "SPAN_LINK_COUNT"),
)
_RULES = {
    "OTEL_SDK_DISABLED": _one_of("true", "false"),
    # A claim's trace has no parent outside, so the parent-based samplers are the plain ones.
    "OTEL_TRACES_SAMPLER": _one_of(*_SAMPLERS, *(f"parentbased_{name}" for name in _SAMPLERS)),
    "OTEL_TRACES_SAMPLER_ARG": _between(0, 1),
    "OTEL_BSP_SCHEDULE_DELAY": _between(1, 3_600_000),
    "OTEL_BSP_MAX_QUEUE_SIZE": _between(1, 10_000_000, int),
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": _between(1, 10_000_000, int),
    **_for_otlp("PROTOCOL", _one_of("http/protobuf", "grpc")),
    # The libraries read the rest themselves, and raise on a bad value.
    **_for_otlp("COMPRESSION", _one_of("gzip", "deflate", "none")),
    **_for_otlp("TIMEOUT", _between(0, 3_600_000)),
    "OTEL_EXPORTER_ZIPKIN_TIMEOUT": _between(1, 3_600_000, int),
    **{f"OTEL_{name}_LIMIT": _between(0, 2**31 - 1, int) for name in _LIMITS},
}


def unusable_variables(environ: Mapping[str, str]) -> list[str]:
    """The names of those that are blank or have a value that cannot be used."""
    return [name for name in _RULES if name in environ and not _usable(name, environ[name].strip())]


def read_settings(environ: Mapping[str, str]) -> Settings | None:
    """None if tracing is off."""
    given = {name: value.strip() for name, value in environ.items() if value.strip()}
    if given.get("OTEL_SDK_DISABLED", "").lower() == "true" or not (exporter := _exporter(given)):
        return None
    for name in unusable_variables(given):
        log.warning("Ignoring %s=%r. Set it to %s.", name, given.pop(name), _RULES[name].expected)
    protocol = given.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    protocol = given.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol)
    if exporter == OTLP and protocol.lower() == "grpc":
        exporter = OTLP_GRPC
    name = _TRACES_ENDPOINT if _TRACES_ENDPOINT in given else _BASE_ENDPOINT
    name = _ZIPKIN_ENDPOINT if exporter == ZIPKIN else name
    endpoint = given.get(name)
    if endpoint and not _is_address(endpoint, exporter):
        # The default would send spans where nobody asked. The value may hold a password.
        log.warning("Tracing is off: %s is not a URL. Give one like http://HOST:PORT.", name)
        return None
    if endpoint and (exporter, name) == (OTLP, _BASE_ENDPOINT):
        endpoint = f"{endpoint.rstrip('/')}/v1/traces"
    return Settings(
        exporter,
        endpoint,
        _ratio(given),
        float(given.get("OTEL_BSP_SCHEDULE_DELAY", 1000)) / 1000,
        int(given.get("OTEL_BSP_MAX_QUEUE_SIZE", 16_384)),
        int(given.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)),
    )


def _usable(name: str, value: str) -> bool:
    try:
        return _RULES[name].allows(value)
    except ValueError:
        return False


def _exporter(given: Mapping[str, str]) -> str | None:
    """The first that is listed and known, or else the one whose endpoint is set."""
    listed = given.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split()
    chosen = next((name for name in listed if name in _EXPORTERS), None)
    if ignored := [name for name in listed if name != chosen]:
        message = "Ignoring %r in OTEL_TRACES_EXPORTER. Set it to one of %s."
        log.warning(message, ",".join(ignored), ", ".join(_EXPORTERS))
    if chosen:
        return _EXPORTERS[chosen]
    if given.keys() & {_TRACES_ENDPOINT, _BASE_ENDPOINT}:
        return OTLP
    return ZIPKIN if _ZIPKIN_ENDPOINT in given else None


def _ratio(given: Mapping[str, str]) -> float:
    sampler = given.get("OTEL_TRACES_SAMPLER", "always_on").lower()
    if sampler.endswith("traceidratio"):
        return float(given.get("OTEL_TRACES_SAMPLER_ARG", 1))
    return float(sampler.endswith("always_on"))


def _is_address(endpoint: str, exporter: str) -> bool:
    if exporter == OTLP_GRPC and "://" not in endpoint:  # gRPC also takes HOST:PORT.
        endpoint = f"https://{endpoint}"
    try:
        parts = urlsplit(endpoint)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
