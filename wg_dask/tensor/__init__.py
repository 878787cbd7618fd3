"""Row-sharded, mutable tables on the device, the host or the disk."""
