"""`--allocator fabric`: the sample allocator with a simulated manager inside, for the demo."""

import secrets
from collections.abc import Sequence

from pydantic import BaseModel, NonNegativeInt

from dra import Claim
from dra_example.fabric_allocator import RACK, FabricAllocator
from dra_example.fabric_client import Attachment, FabricClient
from dra_example.fabric_manager import FabricManager

__all__ = ["RACK", "Fabric"]


class Fabric(FabricAllocator):
    class Settings(BaseModel, extra="forbid"):
        accelerators: NonNegativeInt = 4  # In each rack that `racks` does not name.
        racks: dict[str, NonNegativeInt] = {}

    settings: Settings  # type: ignore[assignment]

    async def start(self) -> None:
        token = secrets.token_hex()
        self.manager = FabricManager(token, self.settings.accelerators, self.settings.racks)
        self.fabric = FabricClient(await self.manager.start(), lambda: token)

    async def restore(self, allocated: Sequence[Claim]) -> None:
        """This manager ends with its controller, so its books are rebuilt from the claims."""
        for claim in allocated:
            if claim.allocation:
                self.manager.add(Attachment(id=claim.uid, owner=claim.uid, **claim.allocation.data))

    async def close(self) -> None:
        await super().close()
        await self.manager.close()
