"""The entries of a kubeconfig, found and checked as client-go does.

What is wrong with one is raised as ValueError, and no message holds a value that may be secret.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote, urlsplit

import yaml
from pydantic import ConfigDict, Field, ValidationError, model_validator

from dra.api.base import Model
from dra.api.errors import InputError, describe_invalid


class _Entry(Model):
    """A part of a kubeconfig, whose fields' names have hyphens."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        """kubectl itself writes `env: null`."""
        if isinstance(given, dict):
            return {name: value for name, value in given.items() if value is not None}
        return given


class ExecConfig(_Entry):
    api_version: Literal[
        "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
    ] = Field(alias="apiVersion")
    command: str = Field(min_length=1)
    args: tuple[str, ...] = ()
    env: tuple[dict[Literal["name", "value"], str], ...] = ()
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = Field(
        "", alias="interactiveMode"
    )


class ClusterEntry(_Entry):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[dict[str, Any], ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.server:
            raise ValueError("it has no server")
        url = urlsplit(self.server)
        if url.scheme not in ("http", "https") or not url.hostname or url.username is not None:
            raise ValueError("server is not a URL like https://HOST:PORT")
        authority = self.certificate_authority or self.certificate_authority_data
        if self.insecure_skip_tls_verify and authority:
            raise ValueError("it has both insecure-skip-tls-verify and a certificate-authority")
        return self


class UserEntry(_Entry):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    auth_provider: dict[str, Any] | None = None
    exec: ExecConfig | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.auth_provider is not None:
            raise ValueError(
                f"auth-provider {self.auth_provider.get('name')} is not supported; "
                "use an exec plugin, such as kubelogin for oidc"
            )
        if (self.token or self.token_file) and (self.username or self.password):
            raise ValueError("it has both a token and a username or password")
        if self.has_certificate and not (self.client_key or self.client_key_data):
            raise ValueError("it has a client-certificate but no client-key")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("as-uid, as-groups and as-user-extra need `as`")
        return self

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)

    def impersonation_headers(self) -> list[tuple[str, str]]:
        headers = [("Impersonate-User", self.as_user), ("Impersonate-Uid", self.as_uid)]
        headers = [(name, value) for name, value in headers if value]
        headers += [("Impersonate-Group", group) for group in self.as_groups]
        for key, values in self.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return headers


class ContextEntry(_Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


E = TypeVar("E", bound=_Entry)


@dataclass(frozen=True)
class Kubeconfig:
    """Several files as one: the first to have a name, or a current context, wins."""

    current_context: str
    # By section and name: the entry's fields, and the folder that its paths start from.
    _entries: dict[tuple[str, str], tuple[object, Path]]

    @classmethod
    def read(cls, files: Sequence[Path]) -> Self:
        current, entries = "", dict[tuple[str, str], tuple[object, Path]]()
        for file in files:
            content = yaml.safe_load(file.read_bytes()) or {}
            current = current or content.get("current-context") or ""
            for section in ("cluster", "user", "context"):
                for entry in content.get(f"{section}s") or ():
                    found = entry.get(section) or {}, file.absolute().parent
                    entries.setdefault((section, str(entry["name"])), found)
        return cls(str(current), entries)

    def context_names(self) -> list[str]:
        return [name for section, name in self._entries if section == "context"]

    def context(self, name: str | None) -> ContextEntry:
        """The current one, if no name is given."""
        if not (name := name or self.current_context):
            raise ValueError("it has no current-context")
        return self._entry(ContextEntry, "context", name)[0]

    def cluster(self, name: str) -> ClusterEntry:
        cluster, folder = self._entry(ClusterEntry, "cluster", name)
        return _anchored(cluster, folder, "certificate_authority")

    def user(self, name: str) -> UserEntry:
        if not name:
            return UserEntry()
        user, folder = self._entry(UserEntry, "user", name)
        if user.exec and os.sep in user.exec.command:  # A bare name is looked for on PATH.
            user = user.replace(exec=_anchored(user.exec, folder, "command"))
        return _anchored(user, folder, "client_certificate", "client_key", "token_file")

    def _entry(self, model: type[E], section: str, name: str) -> tuple[E, Path]:
        if (section, name) not in self._entries:
            raise ValueError(f"none of its {section}s is called {name!r}")
        fields, folder = self._entries[section, name]
        try:
            return model.model_validate(fields), folder
        except ValidationError as error:
            problem = describe_invalid(error).removeprefix("(top level): ")
            raise ValueError(f"{section} {name!r}: {problem}") from None


def _anchored(entry: E, folder: Path, *fields: str) -> E:
    paths = {field: getattr(entry, field) for field in fields}
    return entry.replace(**{field: str(folder / path) for field, path in paths.items() if path})


def kubeconfig_files(named: str | Path | None, context: str | None) -> list[Path]:
    """No files means the service account of the pod that we run in. Raises InputError."""
    if named:
        if not (path := Path(named).expanduser()).is_file():
            raise InputError(f"The kubeconfig {path} is not a file. Check --kubeconfig.")
        return [path]
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(part).expanduser() for part in listed.split(os.pathsep) if part]
    found = [path for path in paths if path.is_file() and path.stat().st_size]
    if found or (os.environ.get("KUBERNETES_SERVICE_HOST") and not context):
        return found
    raise InputError(
        f"No cluster is configured: there is no kubeconfig at {listed}. "
        "Pass --kubeconfig or set KUBECONFIG; `dra demo` starts a local cluster."
    )


def source_of(files: Sequence[Path]) -> str:
    return f"kubeconfig {', '.join(map(str, files))}" if files else "the pod's service account"


@contextmanager
def explaining(files: Sequence[Path]) -> Iterator[None]:
    """Turns whatever these files make the block raise into an InputError."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"Cannot use {source_of(files)}: {_describe(error)}. "
            "Check it with `kubectl config view`, or pass --kubeconfig and --context."
        ) from error


def _describe(error: Exception) -> str:
    if isinstance(error, yaml.YAMLError):
        # Its own message quotes the file, which holds secrets.
        mark = getattr(error, "problem_mark", None)
        return "it is not valid YAML" + (f" (line {mark.line + 1})" if mark else "")
    if isinstance(error, TypeError | AttributeError | KeyError):
        return "it does not have the shape of a kubeconfig"
    return str(error).rstrip(".")
