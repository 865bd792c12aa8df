"""Which running pods to move, so that waiting ones can start."""
