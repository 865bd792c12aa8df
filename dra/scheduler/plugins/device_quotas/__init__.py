"""DeviceQuotas: limits, the order of borrowers, and reclaim."""
