{{- with .Values.sidecars.serviceName }}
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
    {{- include "headroom.selector" $ | nindent 4 }}
  ports:
    - {name: http, port: 9849, targetPort: metrics}
{{- end }}
