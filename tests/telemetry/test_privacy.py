"""Exceptions quote what they were given. Parameters' values must not travel on in them."""

import logging

import pytest
from opentelemetry import trace
from pydantic import BaseModel, field_validator

from dra import Allocation, Allocator
from dra.api.claims import AllocationResult, negotiation_envelope
from dra.api.redaction import OthersParameters, redacted
from dra.controller import views
from dra.controller.hooks import HookCaller
from dra.controller.resolution import ResolvedClaim
from dra.controller.retries import RetryAfter
from dra.controller.telemetry import ControllerTelemetry
from dra.devices.policy import RequestDevices
from dra.kube.parameters import ParametersError
from dra.node import Claim, ClaimError, Driver, Request, telemetry
from dra.node.cdi import CdiSpecs
from dra.node.checkpoint import Checkpoint
from dra.node.preparer import ClaimRef, Preparer
from dra.telemetry.logs import TextFormatter
from tests.telemetry.support import a_claim

SECRET = "hunter2" * 20  # Long enough for pydantic to abbreviate it.
GIVEN = {"token": SECRET}
DRIVER = "d.example.com"
extension = trace.get_tracer("an extension")


class Numeric(BaseModel):
    token: int


class Quoting(BaseModel):
    token: str

    @field_validator("token")
    @classmethod
    def refuse(cls, token):
        raise ValueError(f"{token} has expired")


def refuse(parameters):
    raise ClaimError(f"{parameters} is wrong")


def leave(parameters):
    raise SystemExit(parameters["token"])


FAULTS = [
    (lambda parameters: int(parameters["token"]), "invalid literal"),
    (Numeric.model_validate, "valid integer"),
    (Quoting.model_validate, "has expired"),
    (refuse, "is wrong"),
    (leave, "SystemExit"),
]


def stumble(fault, parameters):
    with extension.start_as_current_span("inner"):
        try:
            fault(parameters)
        except BaseException:
            logging.getLogger("vendor").exception("It failed")
            raise


@pytest.fixture
def everything(receiver, caplog):
    caplog.handler.setFormatter(TextFormatter())
    return lambda: f"{caplog.text}{[body for _, _, body in receiver.requests]}"


@pytest.mark.parametrize(
    ("parameters", "text", "expected"),
    [
        ({"apiKey": [{"b": "abcd"}], "password": 12345}, "abcd, 12345", "***, ***"),
        ({"token": "line\nbreak é"}, r"'line\nbreak é' or line\nbreak \u00e9", "'***' or ***"),
        ({"secrets": '["abcd"]'}, "no abcd", "no ***"),
        ({"key": "abcd", "token": "abcdef"}, "abcdef", "***"),
        ({"url": "https://me:hunter2@switch"}, "https://me:hunter2@switch is down", "*** is down"),
        ({"tier": "gold"}, "invalid literal for int(): 'gold'", "invalid literal for int(): '***'"),
        ({"memory": 4096}, "4096 of 14096 MiB", "4096 of 14096 MiB"),
        ({"memory": "4096", "rack": "rack-a"}, "rack-a lacks 4096 MiB", "rack-a lacks 4096 MiB"),
        ([{"a": "mine"}, OthersParameters({"a": "theirs"})], "mine, theirs", "mine, ***"),
        ([Numeric(token=9876)], "9876", "***"),
        ({"n": 2, "on": True, "kind": "Config"}, "Config 2 True", "Config 2 True"),
    ],
)
def test_values_are_found_however_they_are_spelled(parameters, text, expected):
    assert redacted(text, parameters) == expected


@pytest.mark.parametrize(("fault", "cause"), FAULTS)
async def test_an_allocators_exception_loses_its_values(receiver, everything, fault, cause):
    class Clumsy(Allocator):
        driver = DRIVER

        async def allocate(self, claims, node):
            stumble(fault, dict(GIVEN))

        unsuitable_nodes = allocate

        async def deallocate(self, claim):
            stumble(fault, claim.parameters)

        async def restore(self, allocated):
            stumble(fault, allocated[0].parameters)

    class Events(list):
        def record(self, claim, kind, reason, message):
            self.append(message)

    claim, config = a_claim(), (views.opaque(DRIVER, views.FROM_CLAIM, GIVEN),)
    demands = [ResolvedClaim(claim, None, config, None)]
    held = claim.replace(
        status=claim.status.replace(
            allocation=AllocationResult(
                devices={"config": [negotiation_envelope(DRIVER, None, shareable=True), *config]}
            )
        )
    )
    tracing = receiver.tracing()
    hooks = HookCaller(Clumsy(), events := Events(), ControllerTelemetry([DRIVER], tracing))
    for call in (
        hooks.unsuitable_nodes(demands, []),
        hooks.allocate(demands, None),
        hooks.deallocate(held, "released"),
        hooks.restore([held]),
    ):
        with pytest.raises(RetryAfter):
            await call
    await tracing.flush(60)
    assert [cause in message for message in events] == [True] * 3
    assert len(receiver.named("inner")) == 3
    assert "hunter2" not in f"{events}{everything()}"


def test_what_an_extension_is_given_can_be_logged():
    prepared = Claim("u", "team", "c", (Request("r", (), GIVEN),), GIVEN)
    assert "hunter2" not in repr(
        [prepared, Allocation({}, GIVEN), RequestDevices("n", "c", "r", [], [GIVEN])]
    )


def test_a_validators_message_loses_its_values():
    class Picky:
        Parameters, ClassParameters = Quoting, None

    config = [views.opaque(DRIVER, views.FROM_CLAIM, GIVEN)]
    with pytest.raises(ParametersError, match=r"token: \*\*\* has expired$"):
        views.pending_view(Picky(), a_claim(), config, None)


@pytest.mark.parametrize(("fault", "cause"), [*FAULTS, (None, "bad config: token: ***")])
async def test_a_node_drivers_exception_loses_its_values(
    receiver, everything, tmp_path, fault, cause
):
    class Clumsy(Driver):
        name = DRIVER
        Parameters = None if fault else Quoting

        async def prepare(self, claim):
            stumble(fault, claim.requests[0].parameters)

        unprepare = prepare

    async def look_up(ref):
        return Claim(ref.uid, ref.namespace, ref.name, (Request("r", (), GIVEN),))

    tracing = receiver.tracing()
    observer = telemetry.NodeTelemetry("n1", [DRIVER], tracing)
    folders = Checkpoint(tmp_path), CdiSpecs(tmp_path, DRIVER)
    preparer = Preparer(Clumsy(), look_up, *folders, "boot", observer)
    for operation in (preparer.prepare, preparer.unprepare)[: 2 if fault else 1]:
        with pytest.raises(ClaimError) as raised:
            await operation(ClaimRef("team", "c", "u"))
        await tracing.flush(60)
        assert cause in str(raised.value)
        assert cause in receiver.named(operation.__name__)[0].raw.status.message
        assert "hunter2" not in f"{raised.value}{everything()}"
