"""Placing claims across nodes: the solver, its cache, and the policies. Start at `placer`."""
