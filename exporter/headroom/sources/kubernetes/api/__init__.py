"""What the Kubernetes API says of the pods on this node. Imported only with `node.api.enabled`."""
