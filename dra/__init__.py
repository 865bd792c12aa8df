"""Programmable device allocation for Kubernetes."""

from dra.api.extension_views import DeallocationReason
from dra.controller.allocator import Allocation, Allocator, Claim, Node, Request, Unsuitable
from dra.devices.policy import Device, DevicePolicy, PolicyRequest

__all__ = [
    "Allocation",
    "Allocator",
    "Claim",
    "DeallocationReason",
    "Device",
    "DevicePolicy",
    "Node",
    "PolicyRequest",
    "Request",
    "Unsuitable",
]
