{{- $api := include "headroom.api" . | fromYaml -}}
{{- if and .Values.webConfig.tls (not .Values.webConfig.secretName) }}
{{- fail "webConfig.tls needs webConfig.secretName" }}
{{- end }}
{{- $repository := required "set image.repository to where you pushed the image; see docs/deploying/docker.md" .Values.image.repository -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "headroom.metadata" (list . "" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "headroom.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "headroom.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ toJson .Values.config | sha256sum | quote }}
        {{- if and .Values.nvidia.enabled .Values.nvidia.nri }}
        nvidia.cdi.k8s.io/container.headroom: management.nvidia.com/gpu=all
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      hostPID: true
      automountServiceAccountToken: {{ $api.enabled }}
      {{- if $api.enabled }}
      serviceAccountName: {{ include "headroom.name" . }}
      {{- end }}
      enableServiceLinks: false
      {{- range $key, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "runtimeClassName" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: headroom
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - {name: HEADROOM_CONFIG, value: /etc/headroom/config/headroom.yaml}
            - {name: HEADROOM_NODE_CONTAINERS_DIR, value: /var/log/containers}
            {{- with .Values.reserve }}
            - {name: HEADROOM_RESERVE, value: {{ quote . }}}
            {{- end }}
            {{- with (.Values.sidecars).containerName }}
            - {name: HEADROOM_NODE_SIDECAR, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.evictionHard }}
            - {name: HEADROOM_NODE_EVICTION_HARD, value: {{ toJson . | quote }}}
            {{- end }}
            {{- if $api.enabled }}
            - {name: HEADROOM_NODE_API_ENABLED, value: "true"}
            - {name: HEADROOM_NODE_API_EVENTS, value: {{ quote $api.events }}}
            # A pod's files cannot be counted without looking into its containers.
            - {name: HEADROOM_NODE_API_LIMITS, value: {{ quote .Values.inspectServers }}}
            {{- end }}
            - {name: HEADROOM_STATE_DIR, value: /var/lib/headroom}
            # The PodMonitor gives the same labels, so that a pushed alert and the rule's are one incident.
            - name: HEADROOM_IDENTITY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: HEADROOM_IDENTITY_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: HEADROOM_IDENTITY_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if .Values.webConfig.secretName }}
            - {name: HEADROOM_WEB_CONFIG, value: /etc/headroom/web/web.yaml}
            {{- end }}
            {{- if .Values.nvidia.enabled }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9849}
          {{- range $probe, $failures := dict "livenessProbe" 12 "readinessProbe" 3 }}
          {{ $probe }}:
            httpGet: {path: /healthz, port: metrics, scheme: {{ ternary "HTTPS" "HTTP" $.Values.webConfig.tls }}}
            timeoutSeconds: 5
            failureThreshold: {{ $failures }}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            {{- if .Values.securityContext }}
            {{- toYaml .Values.securityContext | nindent 12 }}
            {{- else }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t} # SELinux would otherwise hide other pods and the kubelet's logs.
            {{- if .Values.inspectServers }}
            # Kubernetes gives an added capability only to root.
            runAsUser: 0
            runAsGroup: 0
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
            appArmorProfile: {type: Unconfined} # The default hides any process under another profile.
            {{- else }}
            runAsNonRoot: true
            capabilities: {drop: [ALL]}
            {{- end }}
            {{- end }}
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: config, mountPath: /etc/headroom/config, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
            - {name: state, mountPath: /var/lib/headroom}
            {{- if .Values.webConfig.secretName }}
            - {name: web, mountPath: /etc/headroom/web, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: config, configMap: {name: {{ include "headroom.name" . }}}}
        # Only the names of these links are read. They lead to /var/log/pods, which is not mounted.
        - {name: containers, hostPath: {path: /var/log/containers, type: Directory}}
        # It is on the kubelet's disk, which is thereby watched.
        - {name: state, emptyDir: {}}
        {{- with .Values.webConfig.secretName }}
        - {name: web, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
