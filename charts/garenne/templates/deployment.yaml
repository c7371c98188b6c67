apiVersion: apps/v1
kind: Deployment
metadata: {{- include "garenne.metadata" (list . nil) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "garenne.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "garenne.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "garenne.serviceAccount" . | quote }}
      # A Service named garenne would otherwise set GARENNE_* variables, which are the operator's settings.
      enableServiceLinks: false
      containers:
        - name: operator
          {{- with .Values.image }}
          image: {{ printf "%s:%s%s" .repository (.tag | default $.Chart.AppVersion) (empty .digest | ternary "" (print "@" .digest)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - "--listen=[::]:{{ .Values.port }}"
            - --installation={{ .Values.installation }}
            {{- with .Values.clusterId }}
            - --cluster-id={{ . }}
            {{- else }}
            - --cluster-id-namespace={{ include "garenne.clusterIdNamespace" . }}
            {{- end }}
            - --log-format={{ .Values.log.format }}
            - --leader-election-namespace={{ .Release.Namespace }}
            - --lease-name={{ include "garenne.fullname" . }}-operator
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
          env:
            - name: RUST_LOG
              value: {{ .Values.log.level | quote }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.port }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- range $field, $value := dict "resources" .Values.resources "securityContext" .Values.securityContext "volumeMounts" .Values.extraVolumeMounts }}
          {{- with $value }}
          {{ $field }}: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
      {{- $fields := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
      {{- range $field, $value := merge $fields (dict "securityContext" .Values.podSecurityContext "volumes" .Values.extraVolumes) }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "garenne.selector" . | nindent 20 }}
      {{- end }}
