"""Handing spans to OpenTelemetry's exporters. This runs on the export queue's thread."""

import os
from collections.abc import Sequence

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Link, Status, StatusCode

from dra.telemetry.nesting import rebuilt, span_context
from dra.telemetry.settings import OTLP, OTLP_GRPC, ZIPKIN, Settings
from dra.telemetry.spans import SCHEDULER, TracedSpan

# Stands in for a service. Roots say nothing of the process that sends them, so that they are equal.
ROOTS = ""

_UNSET = Status()
# In Zipkin a resource's attributes overwrite a span's, and these would name the process's own pod.
_OF_THE_CLAIM = ("k8s.namespace.name", "k8s.pod.name", "k8s.resourceclaim.")


class SpanSender:
    def __init__(self, settings: Settings) -> None:
        self._exporter = _exporter(settings)
        # The OTLP/HTTP exporter's transport, with its headers, TLS and retries. It is not public:
        # in a version that lacks it, spans take the slower way through `export`.
        self._post = getattr(getattr(self._exporter, "_client", None), "export", None)
        # The SDK's own attributes are left out too: Zipkin would repeat them in every span.
        self._left_out = ("telemetry.", *(_OF_THE_CLAIM if settings.exporter == ZIPKIN else ()))
        self._resources = {ROOTS: Resource({SERVICE_NAME: SCHEDULER})}

    def send(self, service: str, spans: Sequence[TracedSpan | ReadableSpan]) -> str:
        """What went wrong, if anything."""
        try:
            accepted = self._send(self._resource(service), spans)
        except Exception as error:  # Its text would have the endpoint, with any password in it.
            return f"sending them raised {type(error).__name__}"
        return "" if accepted else "they were not accepted"

    def _send(self, resource: Resource, spans: Sequence[TracedSpan | ReadableSpan]) -> bool:
        ours = [span for span in spans if isinstance(span, TracedSpan)]
        theirs = (span for span in spans if not isinstance(span, TracedSpan))
        rest = [rebuilt(span, resource, span.events, span.status) for span in theirs]
        if ours and self._post:
            from dra.telemetry.otlp import encode

            if not self._post(encode(ours, resource)).success:
                return False
        else:
            rest += (readable(span, resource) for span in ours)
        return not rest or self._exporter.export(rest) is SpanExportResult.SUCCESS

    def _resource(self, service: str) -> Resource:
        if service not in self._resources:
            given = Resource.create({SERVICE_NAME: service}).attributes.items()
            kept = {name: value for name, value in given if not name.startswith(self._left_out)}
            self._resources[service] = Resource(kept)
        return self._resources[service]


def _exporter(settings: Settings) -> SpanExporter:
    if settings.exporter == OTLP:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        return OTLPSpanExporter(settings.endpoint)
    if settings.exporter == OTLP_GRPC:
        from grpc import Compression
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter

        # It raises on the standard value "none".
        names = (f"OTEL_EXPORTER_OTLP_{signal}COMPRESSION" for signal in ("TRACES_", ""))
        named = next(filter(None, map(os.environ.get, names)), "").strip().lower()
        methods = {"gzip": Compression.Gzip, "deflate": Compression.Deflate}
        compression = methods.get(named, Compression.NoCompression)
        return trace_exporter.OTLPSpanExporter(settings.endpoint, compression=compression)
    from opentelemetry.exporter.zipkin.json import ZipkinExporter

    return ZipkinExporter(endpoint=settings.endpoint)


def readable(placed: TracedSpan, resource: Resource) -> ReadableSpan:
    trace, (start, end), links = placed.trace, placed.nanoseconds(), placed.links()
    return ReadableSpan(
        placed.span.name,
        span_context(trace.trace_id, placed.span_id),
        None if placed.is_root else span_context(trace.trace_id, trace.root_id),
        resource,
        placed.attributes(links),
        links=[Link(span_context(*ids)) for ids in links],
        status=Status(StatusCode.ERROR, placed.error()) if placed.span.error else _UNSET,
        start_time=start,
        end_time=end,
    )
