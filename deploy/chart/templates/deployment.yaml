apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "updater.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "updater.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "updater.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The rest of the config is reloaded; a new instance needs new pods.
        image-updater/instance: {{ include "updater.instance" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "updater.name" . | quote }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: updater
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args: [run, --config, /etc/updater/config.yaml, --listen, ":8080", --leader-elect{{ if include "updater.hasAdmissionPolicy" . }}, --admission-policy{{ end }}]
          ports:
            - {name: http, containerPort: 8080}
            {{- with .Values.config.server }}
            - {name: server, containerPort: {{ .listen | default ":8081" | toString | splitList ":" | last | int }}}
            {{- end }}
          env:
            - {name: DOCKER_CONFIG, value: /etc/updater/docker}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/updater, readOnly: true}
            - {name: cache, mountPath: /tmp}
      volumes:
        - name: config
          projected:
            sources:
              - configMap: {name: {{ include "updater.name" . | quote }}}
              {{- range .Values.secretFiles }}
              - secret: {name: {{ quote . }}}
              {{- end }}
              {{- with .Values.dockerConfigSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: .dockerconfigjson, path: docker/config.json}]
              {{- end }}
        # For Sigstore's trusted root, and a shallow copy of each Git repository.
        - name: cache
          emptyDir: {sizeLimit: {{ empty .Values.config.git | ternary "16Mi" .Values.gitCacheSize }}}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "updater.selector" . | nindent 14 }}
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
