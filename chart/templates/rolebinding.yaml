{{- if not (or .Values.airflow.serviceAccounts .Values.extraSubjects) }}
{{- fail "Nobody would get the rights: set airflow.serviceAccounts or extraSubjects." }}
{{- end }}
{{- range .Values.namespaces | default (list .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Release.Name | quote }}
  namespace: {{ . | quote }}
  labels: {{- include "trainjobs.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $.Release.Name | quote }}
subjects:
  {{- range $.Values.airflow.serviceAccounts }}
  - kind: ServiceAccount
    name: {{ . | quote }}
    namespace: {{ $.Values.airflow.namespace | quote }}
  {{- end }}
  {{- with $.Values.extraSubjects }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
