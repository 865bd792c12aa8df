import json
import logging
import sys

import aiohttp
import pytest
from pydantic import BaseModel, ValidationError

from dra.api.errors import InputError
from dra.node.telemetry import NodeTelemetry
from dra.runtime.health import listening, parse_address
from dra.telemetry.ids import trace_id
from dra.telemetry.logs import JsonFormatter, TextFormatter, about, configure_logging
from dra.telemetry.metrics import MOST_SERIES, Metrics
from dra.telemetry.tracing import Tracing
from dra.testing.processes import free_ports
from tests.telemetry.support import a_claim, samples

FORGERY = "x\n2026-01-01T00:00:00.000Z ERROR forged\r\x1b[2J\x9b\u2028\udc80"


def record(message, exc_info=None):
    return logging.LogRecord("dra.x", logging.WARNING, "", 0, "said %s", (message,), exc_info)


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_a_record_is_one_printable_line_with_its_trace(formatter):
    with about([a_claim("1", FORGERY), a_claim("2")]):
        line = formatter.format(record(FORGERY, (ValueError, ValueError(FORGERY), None)))
    assert line.isprintable()
    assert trace_id("1") in line
    assert trace_id("2") in line
    assert "trace_id" not in formatter.format(record("later"))


def test_json_keeps_the_text_as_it_was():
    with about([a_claim("1")]):
        fields = json.loads(JsonFormatter().format(record(FORGERY)))
    assert fields.pop("time").endswith("Z")
    assert fields == {
        "level": "warning",
        "logger": "dra.x",
        "message": f"said {FORGERY}",
        "claim": "team/c",
        "trace_id": trace_id("1"),
    }


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_a_traceback_leaves_out_the_values_that_failed_validation(formatter):
    class Parameters(BaseModel):
        pin: int

    value = "hunter2"
    try:
        try:
            Parameters(pin=value)
        except ValidationError as error:
            raise RuntimeError("cannot prepare") from error
    except RuntimeError:
        line = formatter.format(record("it", sys.exc_info()))
    assert "caused by ValidationError: pin:" in line
    assert "test_logs_and_metrics.py" in line
    assert value not in line


@pytest.mark.parametrize(("arguments", "named"), [(["xml"], "format"), (["text", "loud"], "level")])
def test_an_unknown_log_option_is_named(arguments, named):
    with pytest.raises(InputError, match=f"Unknown log {named}"):
        configure_logging(*arguments)


def test_labels_are_bounded_and_nothing_is_lost():
    metrics = Metrics()
    counter = metrics.counter("c_total", "", "driver")
    metrics.gauge("g", "", "driver", read=lambda: {(f'"\n{n}',): 1 for n in range(1000)})
    for number in range(1000):
        counter(str(number)).inc()
    found = samples(metrics.render().decode())
    for name in ("c_total", "g"):
        values = [value for key, value in found.items() if key.startswith(name + "{")]
        assert (len(values), sum(values)) == (MOST_SERIES, 1000)


@pytest.mark.parametrize(
    ("address", "parsed"),
    [(":80", (None, 80)), ("localhost:1", ("localhost", 1)), ("[::1]:8080", ("::1", 8080))],
)
def test_an_address_is_a_host_and_a_port(address, parsed):
    assert parse_address(address) == parsed


@pytest.mark.parametrize("address", ["", "8080", "host", ":0", ":65536", "http://a:1", "::1:80"])
def test_anything_else_is_refused(address):
    with pytest.raises(InputError, match="Give HOST:PORT"):
        parse_address(address)


async def test_readiness_follows_the_program_and_a_standby_is_ready():
    address = f"127.0.0.1:{free_ports(1)[0]}"

    async def get(path):
        async with session.get(f"http://{address}/{path}") as answer:
            return answer.status, await answer.text()

    async with listening(address) as health, aiohttp.ClientSession() as session:
        assert [(await get(path))[0] for path in ("healthz", "readyz", "x")] == [200, 503, 404]
        health.standing_by = True
        assert await get("readyz") == (200, "standing by\n")
        assert "process_cpu_seconds_total" in samples((await get("metrics"))[1])
        health.standing_by, health.program = False, NodeTelemetry("n1", ["d"], Tracing({}))
        assert (await get("readyz"))[0] == 503
        health.program.ready.set()
        assert await get("readyz") == (200, "ok\n")
        assert "dra_node_errors_total" in (await get("metrics"))[1]
        with pytest.raises(InputError, match="already in use"):
            async with listening(address):
                pass
