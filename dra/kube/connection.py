"""Opening a client, with one clear message for each way in which that fails."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from dra.api.errors import InputError
from dra.kube.client import Client
from dra.kube.credentials import Credentials
from dra.kube.errors import ApiError
from dra.kube.served import discover
from dra.kube.transport import Transport


@asynccontextmanager
async def connect(
    kubeconfig: str | Path | None = None,
    context: str | None = None,
    *,
    timeout: float = 30.0,
    attempts: int = 5,
) -> AsyncIterator[Client]:
    """Raises InputError. `timeout` is in seconds, for each of a request's `attempts`."""
    credentials = Credentials(kubeconfig, context)
    await credentials.current()
    probe = Transport(credentials, timeout=min(timeout, 10.0), attempts=min(attempts, 2))
    try:
        served = await discover(probe)
    except ApiError as error:
        raise InputError(
            f"Cannot use the cluster of {credentials.source}: {error}. "
            f"{_remedy(error)}; `kubectl cluster-info` shows whether it answers."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The server in {credentials.source} is not a Kubernetes API server. Check its address."
        ) from error
    finally:
        await probe.close()
    transport = Transport(credentials, timeout=timeout, attempts=attempts)
    try:
        yield Client(transport, served)
    finally:
        await transport.close()


def _remedy(error: ApiError) -> str:
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        return "Check its certificate-authority and its address"
    if error.status == 403 and "impersonate" in str(error):
        return "Ask for that right, or remove `as` from its user"
    return "Renew its credentials" if error.status in (401, 403) else "Check that it is up"
