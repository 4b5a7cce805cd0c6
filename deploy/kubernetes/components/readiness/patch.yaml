apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: headroom
          # Unlike the daemon's own port, this one answers whatever befalls the daemon.
          command: [headroom, sidecar, --ready-port=9850]
          readinessProbe:
            httpGet: {path: /readyz, port: 9850}
            periodSeconds: 3
            timeoutSeconds: 3
