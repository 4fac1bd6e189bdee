{{- define "distcluster.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "distcluster.labels" -}}
app.kubernetes.io/name: distcluster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "distcluster.protocol" -}}
{{ ternary "tls" "tcp" .Values.tls.enabled }}
{{- end }}

{{- define "distcluster.address" -}}
{{ include "distcluster.protocol" . }}://{{ include "distcluster.name" . }}-scheduler:8786
{{- end }}

{{/*
The pod of each role, at the restricted Pod Security level, up to its container's `args`.
Takes the chart as `top`, the `role`, and its `size` (cpu and memory).
The scheduler gets neither the credentials nor the data.
*/}}
{{- define "distcluster.pod" -}}
{{- include "distcluster.checkNames" .top }}
{{- $values := .top.Values }}
{{- $data := ne .role "scheduler" -}}
metadata:
  labels:
    {{- include "distcluster.labels" .top | nindent 4 }}
    app.kubernetes.io/component: {{ .role }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- if and $data $values.serviceAccount }}
  serviceAccountName: {{ $values.serviceAccount | quote }}
  {{- end }}
  {{- if eq .role "job" }}
  restartPolicy: Never
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- with .size.nodeSelector }}
  nodeSelector: {{ toJson . }}
  {{- end }}
  {{- with .size.tolerations }}
  tolerations: {{ toJson . }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: tmp
      emptyDir: {sizeLimit: {{ $values.scratchSize }}}
    {{- if $values.tls.enabled }}
    - name: tls
      secret:
        secretName: {{ $values.tls.secret | default (printf "%s-tls" (include "distcluster.name" .top)) | quote }}
        defaultMode: 0440
    {{- end }}
    {{- if and $data $values.volume.claim }}
    - name: data
      persistentVolumeClaim: {claimName: {{ $values.volume.claim | quote }}}
    {{- end }}
  containers:
    - name: {{ .role }}
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default .top.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      resources:
        requests: {cpu: {{ .size.cpu | quote }}, memory: {{ .size.memory | quote }}}
        limits: {cpu: {{ .size.cpu | quote }}, memory: {{ .size.memory | quote }}}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $values.tls.enabled }}
        - {name: tls, mountPath: /etc/distcluster/tls, readOnly: true}
        {{- end }}
        {{- if and $data $values.volume.claim }}
        - {name: data, mountPath: {{ $values.volume.path | quote }}}
        {{- end }}
      {{- if and $data $values.s3.secret }}
      envFrom:
        - secretRef: {name: {{ $values.s3.secret | quote }}}
      {{- end }}
      env:
        - name: MEMORY_BYTES
          valueFrom:
            resourceFieldRef: {resource: limits.memory}
        {{- if $values.tls.enabled }}
        - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
        - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /etc/distcluster/tls/ca.crt}
        {{- $part := ternary "CLIENT" (upper .role) (eq .role "job") }}
        - {name: DASK_DISTRIBUTED__COMM__TLS__{{ $part }}__CERT, value: /etc/distcluster/tls/tls.crt}
        - {name: DASK_DISTRIBUTED__COMM__TLS__{{ $part }}__KEY, value: /etc/distcluster/tls/tls.key}
        # Or one broken TLS connection would break others.
        - {name: DASK_DISTRIBUTED__{{ $part }}__PRELOAD, value: "['distcluster.engine.tls']"}
        {{- end }}
        {{- if eq .role "job" }}
        - {name: DASK_SCHEDULER_ADDRESS, value: {{ include "distcluster.address" .top }}}
        # The scheduler's pod may still be pulling the image.
        - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 120s}
        {{- end }}
        {{- if and $data $values.s3.endpoint }}
        - {name: AWS_ENDPOINT_URL, value: {{ $values.s3.endpoint | quote }}}
        {{- end }}
        {{- if and $data $values.s3.region }}
        - {name: AWS_DEFAULT_REGION, value: {{ $values.s3.region | quote }}}
        {{- end }}
        {{- range $name, $value := $values.env }}
        {{- $setting := dict "where" (print "env." $name) "value" $value "number" (regexMatch "^DASK_|_THREADS$" $name) }}
        - {name: {{ $name | quote }}, value: {{ include "distcluster.literal" $setting }}}
        {{- end }}
{{- end }}
