"""The TLS settings of a kubeconfig's cluster and user."""

import ssl
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

from dra.kube.kubeconfig import ClusterEntry, UserEntry


@dataclass(frozen=True)
class TlsSettings:
    """What the files hold, in PEM. Without an authority, the system's are trusted."""

    verify: bool = True
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)

    @classmethod
    def read(cls, cluster: ClusterEntry, user: UserEntry) -> Self:
        """Raises ValueError."""
        return cls(
            not cluster.insecure_skip_tls_verify,
            _pem(cluster, "certificate_authority"),
            _pem(user, "client_certificate"),
            _pem(user, "client_key") if user.has_certificate else b"",
        )

    def context(self) -> ssl.SSLContext:
        # A bundle's comments may be in any language, and the library takes only ASCII.
        tls = ssl.create_default_context(cadata=self.authority.decode("ascii", "ignore") or None)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which many clusters' CAs do not meet
        if self.certificate:
            with NamedTemporaryFile(buffering=0) as chain:  # It takes a key only from a file.
                chain.write(self.certificate + b"\n" + self.key)
                tls.load_cert_chain(chain.name, password=_refuse_passphrase)
        if not self.verify:
            tls.check_hostname = False
            tls.verify_mode = ssl.CERT_NONE
        return tls


def _refuse_passphrase() -> str:
    """Or OpenSSL would ask the terminal for it, at every refresh."""
    raise ValueError("its client-key is encrypted, which is not supported")


def _pem(entry: ClusterEntry | UserEntry, name: str) -> bytes:
    data, file, label = getattr(entry, f"{name}_data"), getattr(entry, name), name.replace("_", "-")
    if not (data or file):
        return b""
    try:
        content = b64decode(data) if data else Path(file).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {label} {file}: {error.strerror}") from error
    except ValueError:
        raise ValueError(f"{label}-data is not base64") from None
    if b"-----BEGIN " not in content:  # An empty authority must not mean the system's.
        raise ValueError(f"{label}-data is not PEM" if data else f"{label} {file} is not PEM")
    return content
