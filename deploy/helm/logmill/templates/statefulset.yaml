{{- if lt (int .Values.replicas) (int .Values.founders) }}
{{- fail "`replicas` is less than `founders`, and a cluster starts only once all of its founders are up" }}
{{- end }}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "logmill.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-nodes
  replicas: {{ .Values.replicas }}
  # A pod's number is its node id.
  ordinals: {start: 1}
  # No founder is ready until the others have started. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 30
  selector:
    matchLabels: {{- include "logmill.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "logmill.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: {{ .Values.topologyKey }}
              labelSelector:
                matchLabels: {{- include "logmill.selector" . | nindent 18 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ .Values.topologyKey }}
                labelSelector:
                  matchLabels: {{- include "logmill.selector" . | nindent 20 }}
          {{- end }}
      containers:
        - name: logmill
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: NODE_ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          command:
            - /bin/sh
            - -ec
            - |
              entrance=--join={{ .Release.Name }}-1.{{ include "logmill.domain" . }}:7450
              if [ "$NODE_ID" -le {{ .Values.founders }} ]; then entrance=--peers={{ include "logmill.peers" . }}; fi
              exec logmill serve "$entrance" "$@"
            - logmill
          args:
            - --node-id=$(NODE_ID)
            - --advertise={{ .Release.Name }}-$(NODE_ID).{{ include "logmill.domain" . }}:7450
            - --listen=0.0.0.0:7450
            - --kafka-listen=0.0.0.0:9092
            - --pg-listen=0.0.0.0:5450
            - --data-dir=/var/lib/logmill/data
            - --shards={{ .Values.shards }}
            - --memory={{ .Values.memory }}
            - --log-format=json
            - --tls-ca=/etc/logmill/tls/ca.crt
            - --tls-cert=/etc/logmill/tls/tls.crt
            - --tls-key=/etc/logmill/tls/tls.key
            {{- range .Values.admins }}
            - {{ printf "--admin=%s" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 7450, protocol: TCP}
            - {name: quic, containerPort: 7450, protocol: UDP}
            - {name: kafka, containerPort: 9092, protocol: TCP}
            - {name: postgres, containerPort: 5450, protocol: TCP}
          # A start replays the log, and a founder waits for the others.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/logmill}
            - {name: tls, mountPath: /etc/logmill/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          # 0440: the key is for the group above.
          secret: {secretName: {{ quote .Values.tlsSecret }}, defaultMode: 288}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
