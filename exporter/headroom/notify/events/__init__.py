"""Kubernetes Events for alerts and failure reports. Imported only with `node.api.enabled`."""
