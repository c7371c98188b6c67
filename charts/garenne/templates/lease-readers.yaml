{{- if and .Values.rbac.create .Values.rbac.leaseReaders }}
{{- $name := include "garenne.fullname" . }}
# The plugin reads the operator's Lease, to tell whether the counts in a status are current.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "garenne.labels" (list . nil) | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-operator]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-lease-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "garenne.labels" (list . nil) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-lease-reader
subjects:
  {{- range .Values.rbac.leaseReaders }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
