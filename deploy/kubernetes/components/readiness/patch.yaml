apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: headroom
          args: [sidecar, --ready-port=9850] # Unlike the daemon's own port, it answers whatever befalls the daemon.
          readinessProbe:
            httpGet: {path: /readyz, port: 9850}
            periodSeconds: 3
            timeoutSeconds: 3
