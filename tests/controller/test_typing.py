"""Models given as type arguments are checked by mypy and used at run time."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from dra import Allocator
from dra.api.errors import InputError
from dra.controller.config import ControllerConfig, configure
from tests.controller.support import DRIVER, Seats

SOURCE = """
from collections.abc import Sequence
from pydantic import BaseModel
from dra import Allocation, Allocator, Claim, Node

class Tier(BaseModel):
    tier: str

class Typed(Allocator["Typed.Settings", "Typed.Parameters", Tier]):
    class Settings(BaseModel):
        url: str

    class Parameters(BaseModel):
        memory: int

    async def allocate(
        self, claims: Sequence[Claim[Parameters, Tier]], node: Node | None
    ) -> Sequence[Allocation]:
        claim = claims[0]
        print(self.settings.url, claim.parameters.memory, claim.class_parameters.tier)
        print(self.settings.uri)  # wrong
        print(claim.parameters.memroy)  # wrong
        print(claim.requests[0].class_parameters.tear)  # wrong
        return []

    async def deallocate(self, claim: Claim[Parameters | None]) -> None:
        print(claim.parameters.memory)  # wrong
        print(claim.deallocation_reason == "relased")  # wrong

class Mismatched(Allocator[None, Tier]):
    async def deallocate(self, claim: Claim[Typed.Parameters | None]) -> None: ...  # wrong

class Untyped(Allocator):
    async def deallocate(self, claim: Claim) -> None:
        print(self.settings.anything, claim.parameters["at all"])
"""


@pytest.mark.slow
def test_mypy_finds_each_wrong_field_and_nothing_else(tmp_path):
    (source := tmp_path / "mine.py").write_text(SOURCE)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", source]
    root = Path(__file__).parents[2]
    output = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    wrong = {n for n, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"mine.py:(\d+): error", output))) == wrong, output


def test_type_arguments_need_not_be_declared_a_second_time():
    class Url(BaseModel):
        url: str

    class Typed(Allocator[Url, dict, Url]):
        pass

    class Derived(Typed):
        pass

    assert (Derived.Settings, Derived.Parameters, Derived.ClassParameters) == (Url, None, Url)
    assert Allocator.Settings is None


@pytest.mark.parametrize("value", [0, "4", 2.5, True])
def test_concurrency_must_be_a_positive_whole_number(value):
    seats = Seats()
    seats.concurrency = value
    with pytest.raises(InputError, match=r"Seats\.concurrency must be a whole number"):
        configure([seats], ControllerConfig())
    with pytest.raises(ValueError, match="concurrency"):
        ControllerConfig.model_validate({"allocators": {DRIVER: {"concurrency": value}}})
