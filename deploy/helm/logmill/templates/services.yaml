# Gives each pod its name. Founders must find each other before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-nodes
  labels: {{- include "logmill.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "logmill.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 7450, protocol: TCP}
---
# Where clients start. They learn each node's own name from the first that answers.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "logmill.labels" . | nindent 4 }}
spec:
  selector: {{- include "logmill.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 7450, protocol: TCP}
    - {name: quic, port: 7450, protocol: UDP}
    - {name: kafka, port: 9092, protocol: TCP}
    - {name: postgres, port: 5450, protocol: TCP}
