"""What an OTLP receiver gets, and what it costs a program when the receiver is in trouble."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk import environment_variables
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

from dra.telemetry import otlp
from dra.telemetry.export import SpanSender, readable
from dra.telemetry.ids import ids_of, trace_id, trace_link
from dra.telemetry.metrics import Metrics
from dra.telemetry.nesting import MOST_NESTED
from dra.telemetry.settings import OTLP_GRPC, read_settings
from dra.telemetry.spans import Span, TracedSpan
from dra.telemetry.tracing import FREE_SPANS, Tracing
from dra.testing.processes import free_ports
from tests.telemetry.support import a_claim, grpc_receiver, samples

extension = trace.get_tracer("an extension")
URL = "http://127.0.0.1:4318"
GRPC = {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}


def a_span(name="bind", **fields):
    return Span(name, 1_800_000_000.25, 1_800_000_001.5, **fields)


async def flush(tracing):
    await tracing.flush(60)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"OTEL_TRACES_EXPORTER": " ", "OTEL_SERVICE_NAME": "x"}, None),
        ({"OTEL_TRACES_EXPORTER": "none", "OTEL_EXPORTER_OTLP_ENDPOINT": URL}, None),
        ({"OTEL_SDK_DISABLED": "True", "OTEL_EXPORTER_OTLP_ENDPOINT": URL}, None),
        ({"OTEL_TRACES_EXPORTER": "OTLP"}, ("otlp", None)),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": f"{URL}/"}, ("otlp", f"{URL}/v1/traces")),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{URL}/t"}, ("otlp", f"{URL}/t")),
        ({"OTEL_EXPORTER_ZIPKIN_ENDPOINT": URL}, ("zipkin_json", URL)),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, ("zipkin_json", None)),
        ({"OTEL_TRACES_EXPORTER": "console, otlp"}, ("otlp", None)),
        ({"OTEL_TRACES_EXPORTER": "console"}, None),
        (GRPC | {"OTEL_EXPORTER_OTLP_ENDPOINT": URL}, (OTLP_GRPC, URL)),
        (GRPC | {"OTEL_EXPORTER_OTLP_ENDPOINT": "jaeger:4317"}, (OTLP_GRPC, "jaeger:4317")),
        (GRPC | {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, ("otlp", None)),
    ],
)
def test_the_variables_choose_the_exporter(variables, expected):
    settings = read_settings(variables)
    assert (settings and (settings.exporter, settings.endpoint)) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_TRACES_EXPORTER", "jaeger"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_TRACES_SAMPLER", "sometimes"),
        ("OTEL_TRACES_SAMPLER_ARG", "10"),
        ("OTEL_TRACES_SAMPLER_ARG", "nan"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
    ],
)
def test_a_bad_variable_is_named_and_counts_as_unset(name, value, caplog):
    good = {"OTEL_EXPORTER_OTLP_ENDPOINT": URL, "OTEL_TRACES_SAMPLER": "traceidratio"}
    assert read_settings(good | {name: value}) == read_settings(good)
    (warning,) = caplog.messages
    assert name in warning


@pytest.mark.parametrize("endpoint", ["user:hunter2@collector:4318", "http://collector:port"])
def test_a_bad_endpoint_turns_tracing_off(endpoint, caplog):
    assert read_settings({"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}) is None
    assert "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL" in caplog.text
    assert "hunter2" not in caplog.text


def test_an_exporter_that_cannot_be_made_turns_tracing_off(receiver, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "absent")
    assert not receiver.tracing().tracer("dra-node")
    assert "Tracing is off" in caplog.text


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_spans_arrive_whatever_the_other_variables_hold(receiver, protocol):
    program = """if True:
        import asyncio
        from dra.telemetry.tracing import Tracing
        from dra.api.claims import ResourceClaim
        tracer = Tracing().tracer("dra-node")
        with tracer.step("prepare", [ResourceClaim()]):
            pass
        asyncio.run(tracer.flush(60))
    """
    known = (name for name in vars(environment_variables) if name.startswith("OTEL_"))
    where_to = ("ENDPOINT", "CERTIFICATE", "_KEY", "INSECURE", "PROTOCOL")
    junk = {name: "junk" for name in known if not name.endswith(where_to)}
    junk |= {"OTEL_PROPAGATORS": "junk", "OTEL_EXPORTER_OTLP_COMPRESSION": "none"}
    with grpc_receiver(receiver) as over_grpc:
        variables = junk | (over_grpc if protocol == "grpc" else receiver.environment)
        subprocess.run([sys.executable, "-c", program], env=variables, check=True)
    assert [span.name for span in receiver.spans] == ["claim", "prepare"]


def test_with_tracing_off_opentelemetry_is_not_imported():
    program = """if True:
        import asyncio, sys, dra.cli.app, dra.controller.server, dra.node
        import dra.scheduler.live.scheduler
        from dra.api.claims import ResourceClaim
        from dra.telemetry.tracing import Tracing
        tracer = Tracing().tracer("dra-node")
        with tracer.step("prepare", [ResourceClaim()]):
            asyncio.run(tracer.flush())
        print(bool(tracer), "opentelemetry" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program], env={}) == b"False False\n"


def test_a_link_needs_an_address(monkeypatch):
    # `printf u | sha256sum`: other programs may derive the same ids.
    assert trace_id("u") == "0bfe935e70c321c7ca3afc75ce0d0ca2"
    monkeypatch.delenv("DRA_JAEGER_URL", raising=False)
    assert trace_link("u") == ""
    monkeypatch.setenv("DRA_JAEGER_URL", "https://example.com/jaeger/")
    assert trace_link("u") == f"https://example.com/jaeger/trace/{trace_id('u')}"


async def test_otlp_carries_ids_links_errors_and_types(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-tenant=blue")
    tracing = receiver.tracing()
    one, two = a_claim("1", "one"), a_claim("2", "two")
    attributes = {"dra.round": 3, "dra.node": "", "dra.reason": "a\nb\x1b[2J\ud800" + "x" * 9000}
    span = a_span(outcome="error", attributes=attributes, error="it\nbroke", links=["1", "2"])
    tracing.tracer("dra-controller").record(span, [one, two])
    await flush(tracing)

    (root,), (got,) = receiver.named("claim", "one"), receiver.named("bind", "one")
    assert (root.raw.trace_id.hex(), root.raw.parent_span_id) == (trace_id("1"), b"")
    assert (got.raw.trace_id, got.raw.parent_span_id) == (root.raw.trace_id, root.raw.span_id)
    assert (got.service, got.tags["dra.round"]) == ("dra-controller", 3)
    assert "dra.node" not in got.tags
    assert got.tags["dra.reason"].startswith(r"a\nb\x1b[2J\ud800x")
    assert len(got.tags["dra.reason"]) == 2000
    assert got.raw.end_time_unix_nano - got.raw.start_time_unix_nano == 1_250_000_000
    assert (got.raw.status.code, got.raw.status.message) == (2, r"it\nbroke")
    (link,), (other,) = got.raw.links, receiver.named("claim", "two")
    assert (link.trace_id, link.span_id) == (other.raw.trace_id, other.raw.span_id)
    assert {(path, h["x-tenant"]) for path, h, _ in receiver.requests} == {("/v1/traces", "blue")}


async def test_grpc_carries_the_same_spans_as_http(receiver):
    with grpc_receiver(receiver) as over_grpc:
        for tracing in (receiver.tracing(), Tracing(over_grpc)):
            span = a_span(outcome="error", attributes={"dra.round": 3}, error="e", links=["2"])
            tracing.tracer("dra-controller").record(span, [a_claim()])
            await flush(tracing)
    by_http, by_grpc = receiver.named("bind")
    by_grpc.raw.span_id = by_http.raw.span_id
    assert by_grpc == by_http
    assert len(receiver.requests) == 2  # The root and the span that went by HTTP.


def test_our_encoder_is_in_use_and_agrees_with_the_exporters(receiver):
    assert SpanSender(read_settings(receiver.environment))._post
    known = Tracing({}).trace_of(a_claim())
    spans = [
        TracedSpan(a_span("claim"), known, known.root_id),
        TracedSpan(a_span(outcome="o", attributes={"n": 0}, error="e", links=["2"]), known, 7, 5),
    ]
    resource = Resource({"service.name": "s"})
    theirs = encode_spans([readable(span, resource) for span in spans])
    theirs.resource_spans[0].scope_spans[0].spans[0].ClearField("status")  # It is empty.
    assert ExportTraceServiceRequest.FromString(otlp.encode(spans, resource)) == theirs


async def test_the_root_is_the_same_from_every_process_and_sent_once_by_each(receiver, monkeypatch):
    for service in ("dra-controller", "dra-node"):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"host.name={service}")
        tracing = receiver.tracing()
        for _ in range(3):
            tracing.tracer(service).record(a_span(), [a_claim()])
        await flush(tracing)
    first, second = receiver.named("claim")
    assert (first.raw, first.resource) == (second.raw, second.resource)
    assert "host.name" in str(receiver.named("bind")[0].resource)


async def test_the_processs_own_pod_does_not_replace_the_claims_in_zipkin(receiver, monkeypatch):
    given = "k8s.namespace.name=dra-system,k8s.pod.name=dra-0,k8s.cluster.name=east"
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", given)
    receiver.status = 202  # So that it does not decode this as OTLP.
    (endpoint,) = receiver.environment.values()
    tracing = Tracing({"OTEL_EXPORTER_ZIPKIN_ENDPOINT": endpoint})
    tracing.tracer("dra-scheduler").record(a_span(attributes={"k8s.pod.name": "p"}), [a_claim()])
    await flush(tracing)
    tags = json.loads(receiver.requests[-1][2])[0]["tags"]
    names = [tags[f"k8s.{each}.name"] for each in ("namespace", "pod", "cluster")]
    assert names == ["team", "p", "east"]


def test_sampling_follows_the_standard_ratio_sampler(receiver):
    tracing = receiver.tracing(
        OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0.1"
    )
    uids = [f"00000000-0000-4000-8000-{n:012}" for n in range(1000)]
    ours = [uid for uid in uids if tracing.trace_of(a_claim(uid)).sampled]
    ask = TraceIdRatioBased(0.1).should_sample
    assert ours == [uid for uid in uids if ask(None, ids_of(uid)[0], "").decision.is_sampled()]
    assert 70 < len(ours) < 130


async def test_a_trace_is_bounded_and_still_gets_its_ending(receiver):
    tracing, claim = receiver.tracing(), a_claim()
    tracer = tracing.tracer("dra-controller")
    for _ in range(1024):
        with tracer.step("allocate", [claim]) as span, extension.start_as_current_span("inner"):
            span.outcome = "error"
    tracer.record(a_span("allocate", outcome="allocated"), [claim])
    await flush(tracing)
    *failures, ending = receiver.named("allocate")
    assert len(failures) == FREE_SPANS + 5
    assert sum(1 + span.tags.get("dra.skipped", 0) for span in failures) == 1024
    assert ending.tags["dra.outcome"] == "allocated"
    parents = [span.raw.parent_span_id for span in receiver.named("inner")]
    assert parents == [span.raw.span_id for span in failures]


async def test_an_extensions_spans_nest_across_tasks_and_threads(receiver):
    def blocking():
        with extension.start_as_current_span("thread"):
            pass

    async def hook(service):
        with tracing.tracer(service).step("step", [a_claim(service, service)]):
            with extension.start_as_current_span("outer"):
                await asyncio.create_task(asyncio.to_thread(blocking))
            late = extension.start_span("late")
            for _ in range(2 * MOST_NESTED):
                extension.start_span("many").end()
        late.end()

    tracing = receiver.tracing()
    await asyncio.gather(hook("dra-node"), hook("dra-controller"))
    extension.start_span("outside").end()
    await flush(tracing)
    for service in ("dra-node", "dra-controller"):
        for child, parent in (("thread", "outer"), ("outer", "step"), ("late", "step")):
            (inner,), (outer,) = receiver.named(child, service), receiver.named(parent, service)
            assert (inner.service, inner.raw.parent_span_id) == (service, outer.raw.span_id)
        assert len(receiver.named("many", service)) == MOST_NESTED - 3
    assert not receiver.named("outside")


def test_an_extensions_own_provider_stays_and_its_spans_still_nest(receiver):
    program = """if True:
        from opentelemetry import sdk, trace
        from dra.telemetry.tracing import Tracing
        from tests.telemetry.support import a_claim
        tracer = Tracing().tracer("dra-node")
        trace.set_tracer_provider(own := sdk.trace.TracerProvider())
        with tracer.step("prepare", [a_claim("u")]):
            span = trace.get_tracer("x").start_span("inner")
        print(trace.get_tracer_provider() is own, f"{span.parent.trace_id:032x}")
        print(*span.attributes.values())
    """
    said = subprocess.check_output(
        [sys.executable, "-c", program], env=receiver.environment, cwd=Path(__file__).parents[2]
    )
    assert said.decode().split() == ["True", trace_id("u"), "c", "u", "team"]


async def test_a_collector_that_hangs_blocks_nothing_and_fills_only_the_queue(receiver):
    receiver.open.clear()
    tracing = receiver.tracing(OTEL_BSP_MAX_QUEUE_SIZE="100", OTEL_BSP_MAX_EXPORT_BATCH_SIZE="10")
    tracer = tracing.tracer("dra-scheduler", metrics := Metrics())
    for number in range(1000):
        tracer.record(a_span(), [a_claim(str(number), str(number))])
    await tracing.flush(0.05)
    dropped = samples(metrics.render().decode())["dra_spans_dropped_total"]
    assert (receiver.spans, 2000 - 110 <= dropped <= 2000 - 100) == ([], True)

    receiver.open.set()
    await flush(tracing)
    assert len(receiver.spans) == 2000 - dropped
    # Its root was among the dropped.
    tracer.record(a_span(), [a_claim("999", "999")])
    await flush(tracing)
    assert len(receiver.named("claim", "999")) == 1


async def test_a_collector_that_is_down_is_reported_once(caplog):
    endpoint = f"http://user:hunter2@127.0.0.1:{free_ports(1)[0]}"
    tracing = Tracing({"OTEL_EXPORTER_ZIPKIN_ENDPOINT": endpoint})
    for _ in range(3):
        tracing.tracer("dra-node").record(a_span(), [a_claim()])
        await flush(tracing)
    assert caplog.text.count("Spans are being lost") == 1
    assert "hunter2" not in caplog.text
