"""An eviction counts against a Job's `backoffLimit`, so a move can make the whole Job fail."""

from collections.abc import Iterable

from dra.api.base import Model, Object
from dra.api.kinds import Kind

# The API server sets it, unless the Job has a limit for each index.
_DEFAULT_LIMIT = 6


class PodConditionPattern(Model):
    type: str = ""
    status: str = "True"


class PodFailureRule(Model):
    action: str = ""
    on_pod_conditions: tuple[PodConditionPattern, ...] = ()


class PodFailurePolicy(Model):
    rules: tuple[PodFailureRule, ...] = ()


class JobFailureLimits(Model):
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    pod_failure_policy: PodFailurePolicy = PodFailurePolicy()


class JobFailures(Model):
    failed: int = 0


class Job(Object):
    """Only what decides whether it outlives an eviction."""

    spec: JobFailureLimits = JobFailureLimits()
    status: JobFailures = JobFailures()

    def evictions_left(self) -> int | None:
        """None if they do not count. The first rule that matches a failed pod decides."""
        for rule in self.spec.pod_failure_policy.rules:
            patterns = {(each.type, each.status) for each in rule.on_pod_conditions}
            is_certain = ("DisruptionTarget", "True") in patterns
            if rule.action in ("FailJob", "FailIndex") and (is_certain or not patterns):
                return 0  # A rule on exit codes may match that of a pod which was stopped.
            if is_certain and rule.action == "Ignore":
                return None
            if is_certain:
                break
        per_index = self.spec.backoff_limit_per_index
        if per_index is not None and per_index <= self.status.failed:
            return 0
        limit = self.spec.backoff_limit
        if limit is None and per_index is not None:
            return None
        return max((_DEFAULT_LIMIT if limit is None else limit) - self.status.failed, 0)


JOB = Kind("Job", "jobs", Job, "batch/v1", namespaced=True)


def evictions_left(jobs: Iterable[Job]) -> dict[str, int]:
    """By UID, for those that have a limit."""
    return {job.uid: left for job in jobs if (left := job.evictions_left()) is not None}
