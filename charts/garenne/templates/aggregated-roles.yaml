{{- if and .Values.rbac.create .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "garenne.fullname" . }}-view
  labels: {{- include "garenne.labels" (list . (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) | nindent 4 }}
rules:
  - apiGroups: [garenne.dev]
    resources: [eventexchanges, eventconsumers, eventpublishers, eventreplays]
    verbs: [get, list, watch]
---
# Not EventExchanges: whoever writes one wields the Secrets of its namespace, and decides who may use the broker.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "garenne.fullname" . }}-edit
  labels: {{- include "garenne.labels" (list . (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true")) | nindent 4 }}
rules:
  - apiGroups: [garenne.dev]
    resources: [eventconsumers, eventpublishers, eventreplays]
    verbs: [create, update, patch, delete, deletecollection]
{{- end }}
