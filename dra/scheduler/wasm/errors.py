"""How a guest fails."""


class GuestError(Exception):
    """The guest has broken the ABI or a limit. The message completes "failed in HOOK: "."""
