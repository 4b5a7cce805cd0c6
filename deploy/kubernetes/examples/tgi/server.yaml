apiVersion: apps/v1
kind: Deployment
metadata:
  name: tgi
  labels:
    headroom: sidecar
spec:
  selector:
    matchLabels: {app: tgi}
  template:
    metadata:
      labels: {app: tgi}
    spec:
      automountServiceAccountToken: false
      # runtimeClassName: nvidia # Where NVIDIA's runtime is not the default; see docs/deploying/kubernetes.md.
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: ghcr.io/huggingface/text-generation-inference:3.3.4
          # A sidecar cannot read the server's output, so its last 8 MB at most are copied to a file.
          command:
            - bash
            - -c
            - |
              exec > >(tee -p >(split -b 8MB --filter 'cat > /var/log/server/server.log')) 2>&1
              exec /tgi-entrypoint.sh "$@"
            - server
          args: [--model-id=Qwen/Qwen2.5-1.5B-Instruct, --max-total-tokens=8192, --port=8080]
          env:
            - {name: HF_HOME, value: /data}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 2}
            limits: {memory: 12Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: cache, mountPath: /data}
            - {name: logs, mountPath: /var/log/server}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: cache, emptyDir: {sizeLimit: 40Gi}}
        - {name: logs, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: tgi
spec:
  selector: {app: tgi}
  ports:
    - {name: http, port: 80, targetPort: http}
