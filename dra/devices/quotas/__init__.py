"""What a DeviceQuota covers, what devices cost, and what is wrong with a quota. No I/O."""
