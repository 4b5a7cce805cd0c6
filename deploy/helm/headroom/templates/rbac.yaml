{{- $api := include "headroom.api" . | fromYaml -}}
{{- if $api.enabled }}
{{- /* Cluster-wide names carry the namespace, so that two releases do not collide. */}}
{{- $role := printf "%s:%s" (include "headroom.name" .) .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "headroom.metadata" (list . "" dict) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "headroom.selector" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if $api.events }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "headroom.selector" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "headroom.name" . }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
