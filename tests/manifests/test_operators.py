"""The pods of other projects' workloads, and the claims of a PodGroup."""

import pytest

from dra.api.claims import ResourceClaim
from dra.api.errors import InputError
from dra.api.gang_forms import membership_of
from dra.api.pods import Pod
from tests.support.commands import dra, write
from tests.support.documents import document, loaded, of, owned_by, pod
from tests.support.pod_groups import UPSTREAM_137, naming, pod_group


def template(image="i", size=None, gang=None, **spec):
    metadata = {
        "annotations": {"dra.internal/gang-size": str(size)} if size else {},
        "labels": {"dra.internal/gang": gang} if gang else {},
    }
    return {"metadata": metadata, "spec": {"containers": [{"image": image}], **spec}}


def role(replicas, image, **more):
    return {"replicas": replicas, "template": template(image, **more)}


def job(name, replicas, parallelism, more=None, **gang):
    spec = {"parallelism": parallelism, "template": template(name, **gang)}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **(more or {})}


def job_set(*jobs, metadata=None, **spec):
    spec["replicatedJobs"] = list(jobs)
    return document("JobSet", "x", metadata, apiVersion="jobset.x-k8s.io/v1alpha2", spec=spec)


def leader_worker_set(replicas=2, size=None, metadata=None, **spec):
    group = {"leaderTemplate": template("l", size), "workerTemplate": template("w", size)}
    spec |= {"replicas": replicas, "leaderWorkerTemplate": group | {"size": 2}}
    version = "leaderworkerset.x-k8s.io/v1"
    return document("LeaderWorkerSet", "x", metadata, apiVersion=version, spec=spec)


def mpi_job(workers=2, **spec):
    spec["mpiReplicaSpecs"] = {"Launcher": role(None, "l"), "Worker": role(workers, "w")}
    return document("MPIJob", "x", apiVersion="kubeflow.org/v2beta1", spec=spec)


def pytorch_job(workers=2, **spec):
    spec["pytorchReplicaSpecs"] = {"Master": role(None, "m"), "Worker": role(workers, "w")}
    return document("PyTorchJob", "x", apiVersion="kubeflow.org/v1", spec=spec)


def ray_cluster(metadata=None, **group):
    workers = {"groupName": "g", "template": template("w"), **group}
    spec = {"headGroupSpec": {"template": template("h")}, "workerGroupSpecs": [workers]}
    return document("RayCluster", "x", metadata, apiVersion="ray.io/v1", spec=spec)


def pods_of(*documents):
    return of(Pod, loaded(*documents))


def gangs(*documents):
    members = {name: membership_of(each) for name, each in pods_of(*documents).items()}
    return {name: (each.name, each.spec.minimum) for name, each in members.items() if each}


EXPANDED = [
    (job_set(job("a", 2, 1), job("b", 1, 2)), "a-0-0:a a-1-0:a b-0-0:b b-0-1:b"),
    (leader_worker_set(), "0:l 0-1:w 1:l 1-1:w"),
    (mpi_job(), "launcher:l worker-0:w worker-1:w"),
    (mpi_job(None), "launcher:l"),
    (pytorch_job(None), "master-0:m worker-0:w"),
    (ray_cluster(replicas=1, numOfHosts=2), "head:h g-worker-0:w g-worker-1:w"),
    (ray_cluster(minReplicas=1), "head:h g-worker-0:w"),
    (ray_cluster(replicas=9, maxReplicas=1), "head:h g-worker-0:w"),
    (ray_cluster(replicas=9, suspend=True), "head:h"),
]


@pytest.mark.parametrize(("workload", "expected"), EXPANDED)
def test_a_workload_becomes_its_pods_and_only_those_that_are_missing(workload, expected):
    result = loaded(workload)
    pods = of(Pod, result)
    found = [f"{name[2:]}:{each.spec.containers[0].image}" for name, each in pods.items()]
    assert (found, result.unplanned) == (expected.split(), [])

    def stored(phase):
        made = enumerate(pods.values())
        return [pod(f"old-{n}", {"labels": each.labels}, {"phase": phase}) for n, each in made]

    assert len(pods_of(workload, *stored("Running")[1:])) == len(pods)
    assert len(pods_of(workload, *stored("Succeeded"))) == len(pods)
    assert len(pods_of(workload, *stored("Failed"))) == 2 * len(pods)


def test_a_job_that_the_operator_has_made_is_not_counted_twice():
    made = document("Job", "x-a-0", owned_by("JobSet", "x"), spec={"template": template()})
    assert sorted(pods_of(job_set(job("a", 2, 1)), made)) == ["x-a-0-0", "x-a-1-0"]


def test_one_that_is_over_or_suspended_has_no_pods():
    over = mpi_job() | {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}}
    assert (pods_of(over), loaded(over).unplanned) == ({}, [])
    suspended = loaded(pytorch_job(runPolicy={"suspend": True}))
    assert not of(Pod, suspended)
    assert "suspended" in suspended.unplanned[0]


def test_gangs_are_those_of_a_cluster():
    assert set(gangs(job_set(job("a", 2, 2, size=2))).values()) == {("x-a-0", 2), ("x-a-1", 2)}
    assert set(gangs(job_set(job("a", 2, 2, size=4, gang="all"))).values()) == {("all", 4)}
    by_replica = {"x-0": ("x-0", 2), "x-0-1": ("x-0", 2), "x-1": ("x-1", 2), "x-1-1": ("x-1", 2)}
    assert gangs(leader_worker_set(size=2)) == by_replica
    assert gangs(mpi_job()) == gangs(ray_cluster(replicas=1)) == {}


@pytest.mark.parametrize(
    ("workload", "size"),
    [
        (mpi_job(runPolicy={"schedulingPolicy": {}}), 3),
        (pytorch_job(runPolicy={"schedulingPolicy": {"minAvailable": 2}}), 2),
        (ray_cluster({"labels": {"ray.io/gang-scheduling-enabled": "true"}}, replicas=2), 3),
    ],
)
def test_one_that_asks_its_operator_for_a_pod_group_is_a_gang(workload, size):
    assert list(gangs(workload).values()) == [("x", size)] * 3


LATER = {"dependsOn": [{"name": "a", "status": "Ready"}]}
LWS_EXCLUSIVE = {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}}


@pytest.mark.parametrize(
    ("workload", "field"),
    [
        (leader_worker_set(size=2, startupPolicy="LeaderReady"), "startupPolicy"),
        (leader_worker_set(size=2, metadata=LWS_EXCLUSIVE), "exclusive-topology"),
        (leader_worker_set(size=1, startupPolicy="LeaderReady"), None),
        (
            job_set(job("a", 1, 1, size=2, gang="g"), job("b", 1, 1, LATER, size=2, gang="g")),
            "dependsOn",
        ),
        (job_set(job("a", 1, 1), job("b", 1, 2, LATER, size=2)), None),
        (
            mpi_job(
                runPolicy={"schedulingPolicy": {}}, launcherCreationPolicy="WaitForWorkersReady"
            ),
            "launcherCreationPolicy",
        ),
        (job_set(job("a", 1, 1), volumeClaimPolicies=[{}]), "volumeClaimPolicies"),
    ],
)
def test_what_could_not_run_as_planned_is_named(workload, field):
    assert [field in line for line in loaded(workload).unplanned] == [True] * bool(field)


def test_each_job_of_an_exclusive_job_set_has_a_domain_to_itself(tmp_path):
    nodes = [document("Node", f"{r}{n}", {"labels": {"rack": r}}) for r in "ab" for n in "12"]
    exclusive = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}}
    path = write(tmp_path, *nodes, job_set(job("j", 3, 2), metadata=exclusive))
    racks = [
        (each["node"] or "-")[0] for each in dra("plan", "-o", "json", "-f", path).json["pods"]
    ]
    assert "".join(racks) in ("aabb--", "bbaa--")


@pytest.mark.parametrize(
    ("workload", "problem"),
    [
        (leader_worker_set(10**12), "over the limit of 10,000 new pods"),
        (job_set(job("a", 10**12, 1)), "over the limit of 10,000 new pods"),
        (ray_cluster(replicas=101, numOfHosts=100), "over the limit of 10,000 new pods"),
        (mpi_job("2"), "spec.mpiReplicaSpecs.Worker.replicas: must be a whole number"),
        (
            ray_cluster(template=template(resourceClaims=[{"name": "c"}])),
            "spec.workerGroupSpecs[0].template.spec.resourceClaims[0]: set one of",
        ),
        (document("JobSet", "x", apiVersion="jobset.x-k8s.io/v1alpha2"), "spec: missing"),
    ],
)
def test_a_bad_one_is_refused_by_its_field(workload, problem):
    with pytest.raises(InputError) as refused:
        loaded(workload)
    assert problem in str(refused.value)


@pytest.mark.parametrize("made", [None, "g-net-abcde"])
def test_an_entry_that_the_pod_group_also_has_gives_one_claim(made):
    net, gpu = ({"name": name, "resourceClaimTemplateName": "t"} for name in ("net", "gpu"))
    metadata, spec = naming(UPSTREAM_137)
    group = pod_group(UPSTREAM_137, resourceClaims=[net])
    if made:
        group["status"] = {"resourceClaimStatuses": [{"name": "net", "resourceClaimName": made}]}
    members = [pod(name, metadata, resourceClaims=[net, gpu], **spec) for name in "ab"]
    result = loaded(document("ResourceClaimTemplate", "t", spec={"spec": {}}), group, *members)
    claims, shared = of(ResourceClaim, result), made or "g-net"
    assert sorted(claims) == ["a-gpu", "b-gpu", shared]
    for each in of(Pod, result).values():
        assert each.claim_keys() == [f"default/{shared}", f"default/{each.name}-gpu"]
        assert claims[shared].made_for(each)
        assert claims["a-gpu"].made_for(each) == (each.name == "a")
