"""How much room a node has for the pods that a cluster sees. Start at `meter`."""
