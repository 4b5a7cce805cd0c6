apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: headroom
          env:
            - name: HEADROOM_POD_EPHEMERAL_STORAGE
              valueFrom: {resourceFieldRef: {containerName: server, resource: limits.ephemeral-storage}}
