"""Finding the pod that a command's argument names."""

import difflib
from collections.abc import Sequence

from dra.api.errors import InputError
from dra.api.pods import Pod


def parse_pod_name(reference: str, namespace: str, forms: str) -> tuple[str, str]:
    prefix, _, name = reference.rpartition("/")
    if not name or "/" in prefix:
        raise InputError(f'"{reference}" does not name a pod. Give {forms}.')
    if prefix in ("pod", "pods"):  # As `kubectl get -o name` prints it.
        prefix = ""
    if prefix and namespace and prefix != namespace:
        raise InputError(f"{reference} and -n {namespace} name different namespaces. Give one.")
    return prefix or namespace, name


def find_pod(pods: Sequence[Pod], namespace: str, name: str) -> Pod:
    """Without a namespace, as for files: the only pod of that name, or the one in `default`."""
    named = [pod for pod in pods if pod.name == name]
    if len(named) == 1 and not namespace:
        return named[0]
    for pod in named:
        if pod.namespace == (namespace or "default"):
            return pod
    if not named:
        close = difflib.get_close_matches(name, {pod.name for pod in pods})
        named = [pod for each in close for pod in pods if pod.name == each]
    others = " or ".join(pod.key for pod in named[:3])
    raise InputError(
        f"There is no pod {namespace or 'default'}/{name}. "
        + (f"Did you mean {others}?" if others else "Check the name and -n.")
    )
