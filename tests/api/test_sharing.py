import pytest
from pydantic import ValidationError

from dra.api.claims import DeviceClaim
from dra.api.slices import Device


def devices(**exactly):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", **exactly}}
    config = {"opaque": {"driver": "d", "parameters": {"mode": "fast"}}}
    return DeviceClaim.model_validate({"requests": [request], "config": [config]})


def test_equal_requests_are_one_model_but_parameters_are_not():
    first, second = devices(count=2), devices(count=2)
    assert first.requests[0] is second.requests[0]
    assert first.config[0].opaque.parameters is not second.config[0].opaque.parameters
    assert devices(count=3).requests[0].exactly.count == 3


def test_values_that_only_python_finds_equal_stay_apart():
    attributes = {"a": {"future": 1}, "b": {"future": True}}
    device = Device.model_validate({"name": "d", "attributes": attributes})
    assert [type(each.future) for each in device.attributes.values()] == [int, bool]


def test_an_error_names_its_whole_path():
    with pytest.raises(ValidationError, match=r"requests\.0\.exactly\.count"):
        devices(count="many")
