# What the sidecar and the fit check cannot find out for themselves.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tgi
spec:
  template:
    spec:
      initContainers:
        - name: headroom
          env:
            - {name: HEADROOM_FAILURES_LOGS, value: /var/log/server/server.log}
            - {name: HEADROOM_MODEL_METRICS_URL, value: "http://127.0.0.1:8080/metrics"}
            # An emptyDir's sizeLimit cannot be seen from inside the pod.
            - {name: HEADROOM_POD_SIZE_LIMITS, value: "{cache: 40Gi}"}
          volumeMounts:
            - {name: logs, mountPath: /var/log/server, readOnly: true}
        - name: fit-check
          args:
            - Qwen/Qwen2.5-1.5B-Instruct
            - --server=tgi
            - --context=8192
          env:
            - name: SERVER_MEMORY
              valueFrom: {resourceFieldRef: {containerName: server, resource: limits.memory}}
            - {name: HF_HOME, value: /data}
            - {name: HEADROOM_POD_SIZE_LIMITS, value: "{cache: 40Gi}"}
          resources:
            # It ends before the server starts, so the two are given the same GPU.
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: cache, mountPath: /data}
