"""An exact answer to whether claims fit on one node's devices, and with which."""
