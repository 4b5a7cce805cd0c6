apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels:
    headroom: sidecar
spec:
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # The Service would set VLLM_PORT, which vLLM reads.
      # runtimeClassName: nvidia # Where NVIDIA's runtime is not the default; see docs/deploying/kubernetes.md.
      securityContext: # On the pod, so that the sidecar has the server's user and group.
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: docker.io/vllm/vllm-openai:v0.11.0
          # A sidecar cannot read the server's output, so its last 8 MB at most are copied to a file.
          command:
            - bash
            - -c
            - |
              exec > >(tee -p >(split -b 8MB --filter 'cat > /var/log/server/server.log')) 2>&1
              exec vllm serve "$@"
            - server
          args: [Qwen/Qwen2.5-1.5B-Instruct, --max-model-len=8192, --gpu-memory-utilization=0.9]
          env:
            - {name: HF_HOME, value: /cache}
            # The image has no user 1000, and PyTorch needs a name and a home.
            - {name: HOME, value: /cache}
            - {name: USER, value: vllm}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 2}
            limits: {memory: 12Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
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
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 80, targetPort: http}
