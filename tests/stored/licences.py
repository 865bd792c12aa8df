"""The allocator of release 0.1's tutorial, as its readers have saved it. Do not update it."""

from pydantic import BaseModel

from dra import Allocation, Allocator, Unsuitable


class Licences(Allocator):
    driver = "licences.example.com"

    class Settings(BaseModel):  # From the config file.
        seats: int = 2

    class Parameters(BaseModel, extra="forbid"):  # From the claim.
        feature: str = "basic"

    def __init__(self):
        self.books = {}  # Claim UID -> its seats.

    async def restore(self, allocated):
        self.books = {claim.uid: claim.allocation.data["seats"] for claim in allocated}

    async def allocate(self, claims, node):
        allocations = []
        for claim in claims:
            self.books.pop(claim.uid, None)  # The call may be a repeat.
            taken = {seat for seats in self.books.values() for seat in seats}
            free = [s for n in range(self.settings.seats) if (s := f"seat-{n}") not in taken]
            wanted = sum(request.count for request in claim.requests)
            if wanted > len(free):
                raise Unsuitable(f"{len(free)} of {wanted} seats are free")
            self.books[claim.uid] = seats = free[:wanted]
            devices = {r.name: [free.pop(0) for _ in range(r.count)] for r in claim.requests}
            data = {"seats": seats, "feature": claim.parameters.feature}
            allocations.append(Allocation(devices, data, available_on={}))
        return allocations

    async def deallocate(self, claim):
        self.books.pop(claim.uid, None)
