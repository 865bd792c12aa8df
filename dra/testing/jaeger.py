"""A real Jaeger on loopback, and a reader of its query API."""

import json
import urllib.parse
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError

from dra.telemetry.ids import JAEGER_VARIABLE, trace_id, trace_link
from dra.telemetry.tracing import Tracing
from dra.testing.binaries import install, program
from dra.testing.processes import Processes, free_ports

_PROGRAM = "jaeger-all-in-one"
_QUERY, _ZIPKIN, _ADMIN = "query.http-server.", "collector.zipkin.", "admin.http."
_COLLECTOR = "collector.grpc-server."
# Each listens on all interfaces unless it is told otherwise.
_LISTENERS = (
    *(_QUERY, _ZIPKIN, _ADMIN, _COLLECTOR),
    *("collector.http-server.", "http-server.", "query.grpc-server."),
    *("processor.jaeger-binary.server-", "processor.jaeger-compact.server-"),
    "processor.zipkin-compact.server-",
)


@dataclass(frozen=True)
class StoredSpan:
    """Times are in seconds. Tags have come through Zipkin, so numbers among them are strings."""

    trace_id: str
    span_id: str
    # Empty for a root.
    parent_id: str
    service: str
    name: str
    start: float
    duration: float
    tags: dict[str, Any]
    warnings: list[str]


def jaeger_program() -> Path:
    return program(install("jaeger", ["jaeger 1.31.*"]), _PROGRAM)


class Jaeger:
    """Runs for the length of a `with` block, and leaves nothing behind. Its methods block.

    `url` is its user interface. `environment` has the variables that send a program's spans here.
    """

    url: str
    environment: dict[str, str]

    def __enter__(self) -> Self:
        executable = jaeger_program()
        ports = free_ports(len(_LISTENERS))
        at = {name: f"127.0.0.1:{port}" for name, port in zip(_LISTENERS, ports, strict=True)}
        self.url = f"http://{at[_QUERY]}"
        self.environment = {
            "OTEL_TRACES_EXPORTER": "zipkin_json",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://{at[_ZIPKIN]}/api/v2/spans",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            JAEGER_VARIABLE: self.url,
        }
        self._processes = Processes()
        store = self._processes.folder / "spans"
        arguments = [
            *(f"--{name}host-port={address}" for name, address in at.items()),
            f"--reporter.grpc.host-port={at[_COLLECTOR]}",
            "--badger.ephemeral=false",
            f"--badger.directory-key={store}",
            f"--badger.directory-value={store}",
        ]
        with ExitStack() as on_failure:
            on_failure.push(self._processes)
            # This store keeps a repeated root once. The one in memory would show each copy.
            self._processes.start(executable, arguments, SPAN_STORAGE_TYPE="badger")
            for address in (f"http://{at[_ADMIN]}/", f"{self.url}/api/services"):
                self._processes.wait_until(_PROGRAM, partial(_answers, address))
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    @property
    def pid(self) -> int:
        return self._processes.pid(_PROGRAM)

    def tracing(self) -> Tracing:
        """To give to the programs that run in this process."""
        return Tracing(self.environment)

    def link(self, claim_uid: str) -> str:
        return trace_link(claim_uid, self.url)

    def spans(self, claim_uid: str) -> list[StoredSpan]:
        """What has arrived of the claim's trace, in order of starting."""
        traces = self._traces(f"traces/{trace_id(claim_uid)}")
        return traces[0] if traces else []

    def search(self, service: str, tags: dict[str, str]) -> list[list[StoredSpan]]:
        """The traces that have a span of this service with these tags, as the search page finds."""
        query = urllib.parse.urlencode({"service": service, "tags": json.dumps(tags)})
        return self._traces(f"traces?{query}")

    def _traces(self, path: str) -> list[list[StoredSpan]]:
        try:
            traces = json.loads(_get(f"{self.url}/api/{path}"))["data"] or []
        except HTTPError as error:
            if error.code != 404:
                raise
            return []
        return [
            sorted((_span(each, trace) for each in trace["spans"]), key=lambda span: span.start)
            for trace in traces
        ]


def _span(span: dict[str, Any], trace: dict[str, Any]) -> StoredSpan:
    parents = (each["spanID"] for each in span["references"] if each["refType"] == "CHILD_OF")
    return StoredSpan(
        span["traceID"].zfill(32),
        span["spanID"],
        next(parents, ""),
        trace["processes"][span["processID"]]["serviceName"],
        span["operationName"],
        span["startTime"] / 1e6,
        span["duration"] / 1e6,
        {tag["key"]: tag["value"] for tag in span["tags"]},
        span["warnings"] or [],
    )


def _get(url: str) -> bytes:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as answer:
        return bytes(answer.read())


def _answers(url: str) -> bool:
    try:
        return bool(_get(url))
    except OSError:
        return False
