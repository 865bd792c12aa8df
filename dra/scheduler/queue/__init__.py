"""Which pod is tried next, and which changes wake a pod that waits."""
