"""Running a kubeconfig's exec plugin, which the user may have to read and answer."""

import asyncio
import json
import os
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from pydantic import ValidationError

from dra.api.base import Model
from dra.api.text import printable
from dra.kube.kubeconfig import ClusterEntry, ExecConfig

_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class ExecCredentialStatus(Model):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(Model):
    api_version: str
    status: ExecCredentialStatus


async def run_plugin(
    plugin: ExecConfig, cluster: ClusterEntry, timeout: float
) -> ExecCredentialStatus:
    """Raises ValueError. The plugin writes straight to our stderr."""
    try:
        return _status(await _output(plugin, cluster, timeout), plugin.api_version)
    except ValueError as error:
        raise ValueError(f"its exec plugin {plugin.command} {error}") from error


async def _output(plugin: ExecConfig, cluster: ClusterEntry, timeout: float) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ValueError("has interactiveMode Always, and stdin is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each["name"]: each.get("value", "") for each in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else DEVNULL,
            stdout=PIPE,
        )
    except OSError as error:
        hint = printable(" ".join(plugin.install_hint.split()), 1000)
        raise ValueError(f"cannot be run: {error.strerror}. {hint}".strip()) from error
    try:
        output, _ = await asyncio.wait_for(process.communicate(), timeout)
    except TimeoutError:
        raise ValueError(f"did not finish in {timeout:g} s") from None
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.kill()
            await asyncio.wait_for(process.wait(), 1)  # Its children may keep the pipe open.
    if process.returncode:
        raise ValueError(f"returned {process.returncode}")
    return output


def _cluster_info(cluster: ClusterEntry) -> dict[str, Any]:
    info = cluster.wire()
    if file := info.pop("certificate-authority", None):
        info.setdefault("certificate-authority-data", b64encode(Path(file).read_bytes()).decode())
    for each in info.pop("extensions", ()):
        if each.get("name") == _CLUSTER_EXTENSION:
            info["config"] = each.get("extension")
    return info


def _status(output: bytes, api_version: str) -> ExecCredentialStatus:
    try:
        credential = _ExecCredential.model_validate_json(output)
    except ValidationError:
        raise ValueError("did not print an ExecCredential") from None
    status = credential.status
    if credential.api_version != api_version:
        raise ValueError(f"did not answer in {api_version}")
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise ValueError("gave only one of a certificate and its key")
    if not (status.token or status.client_key_data):
        raise ValueError("gave neither a token nor a certificate")
    return status
