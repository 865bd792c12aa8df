"""The published devices of a cluster and their holders, grouped so that equal nodes are one."""
