"""The limits that the kubelet enforces, on the node and on each pod."""
