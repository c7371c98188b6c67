{{- define "garenne.rules.resources" -}}
- apiGroups: [garenne.dev]
  resources: [eventexchanges, eventconsumers, eventpublishers]
  verbs: [get, list, watch, patch]
{{- /* It makes replays for startFrom, and for a binding that was missing. */}}
- apiGroups: [garenne.dev]
  resources: [eventreplays]
  verbs: [get, list, watch, create]
- apiGroups: [garenne.dev]
  resources: [eventexchanges/status, eventconsumers/status, eventpublishers/status, eventreplays/status]
  verbs: [patch]
{{- /* It deletes no Secret. Where OwnerReferencesPermissionEnforcement is on, changing one's owner takes that permission. */}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "garenne.rules.lease" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{- define "garenne.rules.cluster-id" -}}
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [{{ include "garenne.clusterIdNamespace" . | quote }}]
  verbs: [get]
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "garenne.fullname" . }}
{{- $roles := list (dict "name" (printf "%s-lease" $name) "namespace" .Release.Namespace "rules" "lease") }}
{{- if not .Values.clusterId }}
{{- $isOwn := eq (include "garenne.clusterIdNamespace" .) .Release.Namespace }}
{{- $roles = append $roles (dict "name" (printf "%s-cluster-id" $name) "namespace" (ternary .Release.Namespace "" $isOwn) "rules" "cluster-id") }}
{{- end }}
{{- range .Values.namespaces | default (list "") }}
{{- $roles = append $roles (dict "name" $name "namespace" . "rules" "resources") }}
{{- end }}
{{- range $roles }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "garenne.labels" (list $ nil) | nindent 4 }}
rules: {{- include (printf "garenne.rules.%s" .rules) $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "garenne.labels" (list $ nil) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "garenne.serviceAccount" $ | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
