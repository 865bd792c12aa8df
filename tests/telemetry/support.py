"""An OTLP receiver that decodes what it gets, and readers of traces and metrics."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from dra.api.claims import ResourceClaim
from dra.telemetry.tracing import Tracing


@dataclass
class Received:
    service: str
    name: str
    tags: dict
    raw: object
    resource: object


class Receiver:
    """While `open` is clear, it takes requests and does not answer them."""

    def __init__(self):
        self.spans = []
        self.requests = []
        self.status = 200
        self.open = threading.Event()
        self.open.set()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.requests.append((self.path, self.headers, body))
                receiver.open.wait()
                if receiver.status == 200:
                    receiver.spans += _decode(body)
                self.send_response(receiver.status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def tracing(self, **variables):
        return Tracing(self.environment | {"OTEL_BSP_SCHEDULE_DELAY": "20"} | variables)

    def named(self, name, claim=None):
        found = [span for span in self.spans if span.name == name]
        return [s for s in found if claim in (None, s.tags["k8s.resourceclaim.name"])]


@contextmanager
def grpc_receiver(receiver):
    """Adds to the receiver's spans. Gives the variables that send them here."""

    class Service(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            receiver.spans += _decode(request.SerializeToString())
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Service(), server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    finally:
        server.stop(None).wait()


def _decode(body):
    return [
        Received(
            _values(group.resource)["service.name"], span.name, _values(span), span, group.resource
        )
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def _values(message):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


def a_claim(uid="uid-1", name="c"):
    metadata = {"uid": uid, "name": name, "namespace": "team"}
    metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
    return ResourceClaim.model_validate({"metadata": metadata})


def uid_of(obj):
    return obj["metadata"]["uid"]


def having(spans, name, **tags):
    """The spans of this name whose `dra.*` tags contain these texts."""
    return [
        span
        for span in spans
        if span.name == name
        and all(text in str(span.tags.get(f"dra.{key}", "")) for key, text in tags.items())
    ]


async def trace_with(cluster, jaeger, claim, *wanted):
    """The claim's trace, once it has a span for each name, or each (name, tags)."""

    async def arrived():
        spans = await asyncio.to_thread(jaeger.spans, uid_of(claim))
        for name, tags in ((each, {}) if isinstance(each, str) else each for each in wanted):
            assert having(spans, name, **tags), (name, tags, [(s.name, s.tags) for s in spans])
        return spans

    return await cluster.wait_for(arrived)


def samples(text):
    """{"name{a=1,b=2}": value}, with the labels in order."""
    return {
        sample.name + _labels(sample.labels): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def metrics_of(running):
    return samples(running.program.metrics.render().decode())


def _labels(labels):
    return "{" + ",".join(f"{k}={v}" for k, v in sorted(labels.items())) + "}" if labels else ""
