"""The same cycle with no cluster to change: `plan`, `explain` and `status`."""
