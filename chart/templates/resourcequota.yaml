{{- if .Values.quota }}
{{- range .Values.namespaces | default (list .Release.Namespace) }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $.Release.Name | quote }}
  namespace: {{ . | quote }}
  labels: {{- include "trainjobs.labels" $ | nindent 4 }}
spec:
  hard: {{- toYaml $.Values.quota | nindent 4 }}
{{- end }}
{{- end }}
