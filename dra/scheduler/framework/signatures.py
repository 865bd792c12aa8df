"""What the built-in plugins make their signatures of."""

from collections.abc import Hashable
from dataclasses import dataclass

from dra.api.pods import Pod


@dataclass(frozen=True)
class NodeLocal:
    """Internal: the signature of a plugin for which no pod on one node decides about another."""

    value: Hashable


def spec_fields(pod: Pod, *names: str) -> str:
    return pod.spec.model_dump_json(include=set(names), exclude_defaults=True)
