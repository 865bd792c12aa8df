"""Our spans as an OTLP request.

The exporter's own encoder takes several times as long, which would be a sixth of a scheduler's
CPU. A test holds the two to the same result.
"""

from collections.abc import Sequence

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.sdk.resources import Resource

from dra.telemetry.spans import TracedSpan

_LOCAL = trace_pb2.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK


def encode(spans: Sequence[TracedSpan], resource: Resource) -> bytes:
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    for name, given in resource.attributes.items():
        group.resource.attributes.add(key=name).value.string_value = str(given)
    scope = group.scope_spans.add(scope={})
    for placed in spans:
        trace, (start, end), links = placed.trace, placed.nanoseconds(), placed.links()
        message = scope.spans.add(
            trace_id=trace.trace_id.to_bytes(16),
            span_id=placed.span_id.to_bytes(8),
            parent_span_id=b"" if placed.is_root else trace.root_id.to_bytes(8),
            name=placed.span.name,
            kind=trace_pb2.Span.SPAN_KIND_INTERNAL,
            start_time_unix_nano=start,
            end_time_unix_nano=end,
            flags=_LOCAL,
        )
        add = message.attributes.add
        for name, value in placed.attributes(links).items():
            if isinstance(value, str):
                add(key=name).value.string_value = value
            else:
                add(key=name).value.int_value = value
        for trace_id, root_id in links:
            message.links.add(
                trace_id=trace_id.to_bytes(16), span_id=root_id.to_bytes(8), flags=_LOCAL
            )
        if placed.span.error:
            message.status.code = trace_pb2.Status.STATUS_CODE_ERROR
            message.status.message = placed.error()
    return request.SerializeToString()
