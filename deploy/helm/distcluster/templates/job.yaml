{{- if .Values.job.args }}
{{- $takesNumber := "^(-k|--(n-.+|max-.+|(eigen-)?tol|reg-covar|gamma|epsilon|delta|pca|rank|seed|random-state|feature-dims|skip-rows|memory-limit|workers|nearest|representatives|merge-to))$" }}
{{- if not (or .Values.volume.claim (contains "://" (join " " .Values.job.args))) }}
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
          args:
            - distcluster
            {{- $previous := "distcluster" }}
            {{- range $i, $value := .Values.job.args }}
            {{- $where := printf "job.args[%d], after %s," $i $previous }}
            - {{ include "distcluster.literal" (dict "where" $where "value" $value "number" (regexMatch $takesNumber $previous)) }}
            {{- $previous = toString $value }}
            {{- end }}
{{- end }}
