"""A real Prometheus evaluates the alert rules on what real programs serve.

How long a condition has to last is checked by `make test-alerts`, with promtool.
"""

import re
from pathlib import Path

import aiohttp
import pytest
import yaml

from dra.node.telemetry import NodeTelemetry
from dra.runtime.health import listening
from dra.telemetry.tracing import Tracing
from dra.testing.binaries import install, program
from dra.testing.processes import Processes, free_ports
from dra_example.fabric import Fabric

ROOT = Path(__file__).parents[2]
RULES = ROOT / "manifests/alerts.yaml"


class Unreachable(Fabric):
    async def start(self):
        raise ConnectionError("the switch is off")


@pytest.mark.kubernetes(once=True)
@pytest.mark.slow
async def test_the_rules_see_an_allocator_that_cannot_start(cluster):
    executable = program(install("prometheus", ["prometheus 2.*"]), "prometheus")
    scheduler = await cluster.run_scheduler()
    controller = await cluster.run_controller(Unreachable())
    target, own = (f"127.0.0.1:{port}" for port in free_ports(2))
    config = {
        "global": {"scrape_interval": "100ms", "evaluation_interval": "100ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "dra", "static_configs": [{"targets": [target]}]}],
    }
    async with listening(target) as health, aiohttp.ClientSession() as session:
        health.program = controller.program

        async def alerts():
            try:
                async with session.get(f"http://{own}/api/v1/rules") as answer:
                    (group,) = (await answer.json())["data"]["groups"]
            except (aiohttp.ClientError, ValueError):
                return None
            assert {rule["health"] for rule in group["rules"]} == {"ok"}
            found = {r["name"]: r["alerts"][0]["labels"] for r in group["rules"] if r["alerts"]}
            assert "DraAllocatorFailing" in found
            return found

        with Processes() as processes:
            (processes.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
            processes.start(executable, [f"--web.listen-address={own}"])
            found = await cluster.wait_for(alerts)
    assert set(found) == {"DraAllocatorDown", "DraAllocatorFailing"}
    assert found["DraAllocatorDown"]["driver"] == Fabric.driver
    assert found["DraAllocatorFailing"]["hook"] == "start"

    programs = (scheduler.program, controller.program, NodeTelemetry("n1", ["d"], Tracing({})))
    served = "".join(each.metrics.render().decode() for each in programs)
    declared = set(re.findall(r"^# TYPE (\w+)", served, re.MULTILINE))
    declared = {name for name in declared if not name.endswith("_created")}
    used = {name.removesuffix("_count") for name in re.findall(r"\bdra_\w+", RULES.read_text())}
    assert used <= declared
    manual = (ROOT / "docs/observability.md").read_text()
    documented = set(re.findall(r"^\| `((?:dra|scheduler)_\w+)`", manual, re.MULTILINE))
    assert documented == declared | {"dra_spans_dropped_total"}
