"""The fabric manager's HTTP API. A vendor's own SDK takes the place of this file."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import aiohttp
from pydantic import BaseModel

from dra import Unsuitable


class Attachment(BaseModel):
    # New for each attachment, so that a late request to detach cannot hit a later one.
    id: str
    # The claim's UID.
    owner: str
    rack: str
    accelerators: list[str]
    # Those of them that have failed since.
    failed: list[str] = []


class FabricError(Exception):
    pass


class FabricClient:
    """`token` is called for each request, so a rotated Secret needs no restart."""

    def __init__(self, url: str, token: Callable[[], str]) -> None:
        self._url = url.rstrip("/")
        self._token = token
        # The controller limits how many calls run at once, and for how long.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout()
        )

    async def free(self, rack: str) -> int:
        return int((await self._request("GET", f"/racks/{rack}"))["free"])

    async def attachments(self, **filters: str) -> list[Attachment]:
        found = await self._request("GET", "/attachments", params=filters)
        return [Attachment.model_validate(each) for each in found]

    async def attach(self, owner: str, rack: str, count: int) -> Attachment:
        """Raises Unsuitable if the rack is full."""
        order = {"owner": owner, "rack": rack, "count": count}
        return Attachment.model_validate(await self._request("POST", "/attachments", json=order))

    async def detach(self, attachment: Attachment) -> None:
        await self._request("DELETE", f"/attachments/{attachment.id}")

    async def close(self) -> None:
        await self._session.close()

    async def _request(self, method: str, path: str, **options: Any) -> Any:
        options["headers"] = {"Authorization": f"Bearer {self._token().strip()}"}
        async with self._session.request(method, self._url + path, **options) as answer:
            if answer.status == HTTPStatus.CONFLICT:
                raise Unsuitable(await answer.text())
            if not answer.ok:
                raise FabricError(f"{method} {path}: {answer.status} {await answer.text()}")
            return await answer.json()
