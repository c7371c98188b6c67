{{- define "garenne.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "garenne.fullname" -}}
{{- $name := include "garenne.name" . }}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "garenne.serviceAccount" -}}
{{- if .Values.serviceAccount.create }}
{{- .Values.serviceAccount.name | default (include "garenne.fullname" .) }}
{{- else }}
{{- required "serviceAccount.name is needed when serviceAccount.create is false" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "garenne.selector" -}}
app.kubernetes.io/name: {{ include "garenne.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and more labels. Those of the selector win, so that no value can orphan the pods. */}}
{{- define "garenne.labels" -}}
{{- $root := first . }}
{{- $standard := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63) }}
{{- merge (include "garenne.selector" $root | fromYaml) (last . | default dict) $root.Values.commonLabels $standard | toYaml }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes the root and more labels. */}}
{{- define "garenne.metadata" -}}
name: {{ include "garenne.fullname" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "garenne.labels" . | nindent 2 }}
{{- end }}

{{/* The namespace whose uid tells this cluster from another. A release with nothing else that is cluster-wide reads its own. */}}
{{- define "garenne.clusterIdNamespace" -}}
{{- if or (not .Values.namespaces) .Values.crds.install .Values.rbac.aggregate }}kube-system{{ else }}{{ .Release.Namespace }}{{ end }}
{{- end }}
