"""Whether a gang fits on one cluster."""

import pytest

from dra.scheduler.framework import Code
from tests.fleet.support import replicated, template
from tests.fleet.test_fit import assess, cluster_with, fits, run_on
from tests.manifests.test_operators import pytorch_job
from tests.support.documents import owned_by
from tests.support.pod_groups import COSCHEDULING, naming, pod_group


def annotated(size):
    return {"annotations": {"dra.internal/gang-size": str(size)}}


def job(pods, metadata, devices=2):
    documents = replicated("Job", pods, devices)
    documents[-1]["spec"]["template"]["metadata"] = metadata
    return documents


async def test_the_reason_is_the_gangs():
    assert await fits(cluster_with(2, 2, 2), job(3, annotated(3)))
    fit = await assess(cluster_with(2, 2, 1), job(3, annotated(3)))
    assert fit.status.reason.startswith("does not fit: default/train-0: gang train needs 3 nodes")


@pytest.mark.parametrize("has_group", [True, False])
async def test_a_workload_brings_its_pod_group(has_group):
    workload = [*job(2, naming(COSCHEDULING)[0]), *[pod_group(COSCHEDULING)] * has_group]
    assert await fits(cluster_with(2, 2), workload) == has_group


async def test_a_missing_member_joins_those_that_run():
    scene = cluster_with(2, 2)
    run_on(scene, "train-abc", [0, 1], metadata=annotated(2) | owned_by("Job", "train", uid="u"))
    assert await fits(scene, job(2, annotated(2)))


async def test_a_promised_gang_of_the_same_name_is_another_gang():
    fit = await assess(cluster_with(2, 2, 2), job(2, annotated(2)), job(2, annotated(2)))
    assert "gang train needs 2 nodes; the cluster has 1" in fit.status.reason


@pytest.mark.parametrize(("workers", "code"), [(2, Code.SUCCESS), (3, Code.UNSCHEDULABLE)])
async def test_an_operators_workload_is_placed(workers, code):
    workload = pytorch_job(workers)
    claims = [{"name": "gpus", "resourceClaimTemplateName": "gpus"}]
    workload["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["resourceClaims"] = claims
    assert (await assess(cluster_with(2, 2), [template(2), workload])).status.code is code
