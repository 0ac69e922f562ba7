{{- $pause := 5 }}
{{- $lastSync := 40 }}
{{- $spend := include "fusebox.spend" . | fromJson }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "fusebox.name" . }}
  labels: {{- include "fusebox.labels" . | nindent 4 }}
  annotations:
    fusebox/spend: {{ $spend.keptIn }}
spec:
  replicas: {{ $spend.replicas }}
  strategy:
    {{- if $spend.hasClaim }}
    # The old pod has to give up the volume first.
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
    {{- else }}
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- end }}
  selector:
    matchLabels: {{- include "fusebox.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "fusebox.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ add $pause .Values.drainSeconds $lastSync }}
      serviceAccountName: {{ .Values.serviceAccountName | quote }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "fusebox.selector" . | nindent 12 }}
      securityContext:
        runAsNonRoot: true
        {{- if $spend.hasClaim }}
        fsGroup: 101
        {{- end }}
        seccompProfile: { type: RuntimeDefault }
      containers:
      - name: fusebox
        image: "{{ required "image.repository is required: build envoy/Dockerfile and push it to your registry" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command:
        - fusebox
        - run
        - /etc/fusebox/config/fusebox.json
        - --listen=0.0.0.0:10000
        - --admin={{ .Values.monitor.enabled | ternary "0.0.0.0" "127.0.0.1" }}:9901
        - --workers={{ .Values.workers }}
        - --drain-timeout={{ .Values.drainSeconds }}s
        - --state-dir={{ or $spend.hasClaim (ne $spend.keptIn "fleet") | ternary "/var/lib/fusebox" "off" }}
        {{- if .Values.allowAnonymous }}
        - --allow-anonymous
        {{- end }}
        {{- with .Values.fleet.secret }}
        env:
        - name: FUSEBOX_REDIS_URL
          valueFrom:
            secretKeyRef: { name: {{ quote . }}, key: {{ quote $.Values.fleet.key }} }
        {{- end }}
        {{- with .Values.envSecret }}
        envFrom:
        - secretRef: { name: {{ quote . }} }
        {{- end }}
        ports:
        - { name: http, containerPort: 10000 }
        {{- if .Values.monitor.enabled }}
        - { name: admin, containerPort: 9901 }
        {{- end }}
        startupProbe: {{- include "fusebox.health" . | nindent 10 }}
          periodSeconds: 2
          failureThreshold: 60
        readinessProbe: {{- include "fusebox.health" . | nindent 10 }}
          periodSeconds: 5
        livenessProbe: {{- include "fusebox.health" . | nindent 10 }}
          periodSeconds: 10
          failureThreshold: 6
        lifecycle:
          # SIGTERM closes the port, so it has to wait until the Service has dropped the pod.
          preStop:
            exec: { command: [sleep, {{ quote $pause }}] }
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: { drop: [ALL] }
        # None has a subPath, with which Kubernetes would not pass changes on.
        volumeMounts:
        - { name: config, mountPath: /etc/fusebox/config, readOnly: true }
        {{- if .Values.keysSecret }}
        - { name: keys, mountPath: /etc/fusebox/keys, readOnly: true }
        {{- end }}
        - { name: state, mountPath: /var/lib/fusebox }
        - { name: tmp, mountPath: /tmp }
      volumes:
      - name: config
        configMap: { name: {{ include "fusebox.name" . }} }
      {{- with .Values.keysSecret }}
      - name: keys
        secret: { secretName: {{ quote . }} }
      {{- end }}
      {{- if $spend.hasClaim }}
      - name: state
        persistentVolumeClaim: { claimName: {{ include "fusebox.name" . }} }
      {{- else }}
      - { name: state, emptyDir: {} }
      {{- end }}
      - { name: tmp, emptyDir: {} }
