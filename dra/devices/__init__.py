"""Choosing published devices. Each subpackage builds on those before it:

cel, inventory, solver, explain, placement. `placement.placer` is the way in.
"""
