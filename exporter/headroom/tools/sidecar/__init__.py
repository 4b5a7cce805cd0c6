"""`headroom sidecar`: the daemon, under a supervisor that outlives its faults."""
