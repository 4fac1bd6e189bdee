{{- if .Values.job.args }}
{{- $args := toStrings .Values.job.args }}
{{- if not (or .Values.volume.claim (contains "://" (join " " $args))) }}
{{- fail "The job and its workers share no storage. Use s3:// URLs in job.args, or set volume.claim." }}
{{- end }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each upgrade replaces it with one that resumes its work.
  name: {{ include "distcluster.name" . }}-job-{{ .Release.Revision }}
  labels: {{- include "distcluster.labels" . | nindent 4 }}
spec:
  backoffLimit: {{ .Values.job.restarts }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    {{- include "distcluster.pod" (dict "top" . "role" "job" "size" .Values.job) | nindent 4 }}
          args: {{ toJson (prepend $args "distcluster") }}
{{- end }}
