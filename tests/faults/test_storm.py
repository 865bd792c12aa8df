"""A short run of the fault suite, and proof on its real history that the checker can fail."""

import pytest

from dra_example.fabric_client import Attachment
from tests.faults import checker
from tests.faults.history import CLAIMS
from tests.faults.storm import storm

ENOUGH_WORK = {
    "pods bound by dra-scheduler": 6,
    "allocations at a quota's limit": 1,
    "requests that overlapped another": 1,
    "requests held beyond their time-out": 1,
}


@pytest.mark.kubernetes(once=True)
@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_one_fault_of_each_kind_breaks_nothing_and_planted_harm_is_caught(
    dra_version, tmp_path
):
    async with storm(dra_version, tmp_path, seed=1) as run:
        await run.round(one_of_each=True, at_least=ENOUGH_WORK)
        await run.end()
        assert await run.violations() == []
        assert run.struck.keys() == {*run.faults.on_processes, *run.faults.on_requests}

        claims = (write.obj for write in run.history.writes if write.kind == CLAIMS)
        model = next(claim for claim in claims if checker.allocation_of(claim))
        device = checker.devices_of(model)[0][1]
        for program in run.programs:
            program.stop()
        for name in ("one", "two"):
            metadata = {"name": name}
            made = await run.cluster.create(
                {"kind": "ResourceClaim", "metadata": metadata, "spec": model["spec"]}
            )
            status = {"allocation": model["status"]["allocation"]}
            if driver := model["status"].get("driverName"):
                status["driverName"] = driver
            await run.cluster.patch(made, {"status": status}, "status")
        twice = f"{device} is allocated twice: to one and two"
        assert any(twice in found for found in await run.violations())

        run.ledger.add(Attachment(id="x", owner="gone", rack="n2", accelerators=["n2-port-1"]))
        leak = "the ledger has leaked ['n2-port-1']"
        assert leak in checker.check_at_rest(run.history.now, run.ledger.held())
        assert leak in checker.check_empty(run.history.now, run.ledger.held())
