apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        headroom: sidecar
    spec:
      shareProcessNamespace: true
      initContainers:
        - name: headroom
          image: localhost/headroom # Replace it with yours, under `images`.
          restartPolicy: Always # A native sidecar: it starts before the server and stops after it.
          # Unlike `serve`, it outlives a bad setting or a crash, which would make the pod unready.
          command: [headroom, sidecar] # Flags of your own go in `args`.
          env:
            - {name: HEADROOM_POD_ENABLED, value: "true"}
            # Where the kubelet evicts by default, if images and pods share a disk. The DaemonSet knows better.
            - {name: HEADROOM_RESERVE, value: 15%}
            # The chart's Service, if it is in the namespace `headroom`. Without it, the sidecar alerts on the node.
            - {name: HEADROOM_POD_DAEMONSET_URL, value: "http://headroom-node.headroom.svc:9849"}
            - {name: HEADROOM_TERMINATION_LOG, value: /dev/termination-log}
            - {name: HEADROOM_DEVICES, value: workers}
            - {name: HEADROOM_STATE_DIR, value: /var/lib/headroom}
            - name: HEADROOM_IDENTITY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HEADROOM_IDENTITY_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: HEADROOM_IDENTITY_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: headroom, containerPort: 9849}
          # No startup or liveness probe: either could keep the server out of service.
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: headroom-state, mountPath: /var/lib/headroom}
      volumes:
        - {name: headroom-state, emptyDir: {}}
