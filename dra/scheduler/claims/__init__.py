"""What a pod's claims need, and writing to them: shared by plugins and the executor."""
