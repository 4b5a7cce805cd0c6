apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      initContainers:
        - name: fit-check
          image: localhost/headroom # Replace it with yours, under `images`.
          # Only "does not fit" stops the pod: status 1 with a verdict, which a crash does not print.
          # Without SERVER_MEMORY, the model would be held against this container's own limit.
          command:
            - sh
            - -c
            - |
              verdict=`timeout 300 headroom check --host-memory="${SERVER_MEMORY:?is not set}" "$@"`
              status=$?
              printf '%s\n' "${verdict:-The fit was not checked.}"
              test $status != 1 || test -z "$verdict"
            - fit-check
          env:
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64} # Where GKE mounts NVML.
            - {name: HEADROOM_POD_ENABLED, value: "true"}
            - {name: HEADROOM_RESERVE, value: 15%} # A download must stop short of the kubelet's threshold.
            - {name: HEADROOM_POD_DAEMONSET_URL, value: "http://headroom-node.headroom.svc:9849"} # It knows the real one.
          terminationMessagePolicy: FallbackToLogsOnError # The verdict shows in `kubectl describe pod`.
          resources:
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
