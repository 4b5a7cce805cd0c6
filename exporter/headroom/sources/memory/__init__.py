"""The memory of the host, of cgroups and of a node's containers."""
