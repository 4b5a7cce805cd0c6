{{- with (.Values.sidecars).serviceName }}
{{- /* Releases in one namespace share it, and the first owns it. */}}
{{- $existing := lookup "v1" "Service" $.Release.Namespace . }}
{{- if eq $.Release.Name (dig "metadata" "annotations" "meta.helm.sh/release-name" $.Release.Name $existing) }}
# Sidecars ask it whether their node's disk and memory are watched, and where the kubelet evicts.
apiVersion: v1
kind: Service
metadata:
  name: {{ quote . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "headroom.selector" $ | nindent 4 }}
spec:
  internalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: headroom
  ports:
    - {name: http, port: 9849, targetPort: metrics}
{{- end }}
{{- end }}
