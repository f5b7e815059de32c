{{- $labels := merge (include "updater.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $metadata := dict "name" (include "updater.name" .) "namespace" .Release.Namespace "labels" $labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "updater.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "updater.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  kube-image-updater.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
