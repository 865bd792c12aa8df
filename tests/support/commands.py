"""Running `dra` in this process, as a user would see it."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import yaml

from dra.cli.app import run

EXAMPLES = Path(__file__).parents[2] / "examples"
CLUSTER, TRAINING, URGENT = (EXAMPLES / f"{n}.yaml" for n in ("cluster", "training", "urgent"))
# Markup, an escape code and a character beyond ASCII.
ODD_TEXT = "[red]x[/red]\x1b[2J\u00e9"


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def dra(*words):
    """From async code, call it in a thread."""
    out, err = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", ["dra", *map(str, words)]), redirect_stdout(out):
        with redirect_stderr(err):
            try:
                run()
            except SystemExit as exit:
                code = exit.code
        return Result(code, out.getvalue(), err.getvalue())


def write(folder, *objects, name="objects.json"):
    path = folder / name
    path.write_text(json.dumps(objects))
    return path


async def limited_user(cluster, *, own_namespace=(), everywhere=()):
    """A kubeconfig, set to the test's namespace, that may read only these resources."""
    await cluster.create({"kind": "ServiceAccount", "metadata": {"name": "limited"}})
    subject = {"kind": "ServiceAccount", "name": "limited", "namespace": cluster.namespace}
    for kind, resources in (("Role", own_namespace), ("ClusterRole", everywhere)):
        head = {"apiVersion": "rbac.authorization.k8s.io/v1"}
        head["metadata"] = {"name": cluster.namespace}
        rule = {"apiGroups": ["*"], "resources": [*resources], "verbs": ["get", "list"]}
        await cluster.create(head | {"kind": kind, "rules": [rule] if resources else []})
        role = {"kind": kind, "name": cluster.namespace}
        await cluster.create(
            head | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]}
        )
    path = Path(cluster.control_plane.service_account_kubeconfig(cluster.namespace, "limited"))
    config = yaml.safe_load(path.read_text())
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    path.write_text(json.dumps(config))
    return path
