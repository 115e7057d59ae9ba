# Three nodes with TLS, logins and ACLs on one host. See docs/deploy.md.
name: logmill

x-container: &container
  image: logmill:0.1.0
  # The image is built here. One of this name in a registry is not ours.
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  depends_on:
    certs: {condition: service_completed_successfully}
  restart: unless-stopped
  stop_grace_period: 60s
  mem_limit: 2g
  ulimits:
    nofile: 524288
  healthcheck:
    test: [CMD, curl, --fail, --silent, --cacert, /etc/logmill/tls/ca.pem, "https://localhost:7450/readyz"]
    interval: 5s
    timeout: 3s
    start_period: 5m

services:
  # Each run renews the certificates under the same CA. The nodes get neither the CA's key nor the administrator's.
  certs:
    <<: *container
    build: {context: .., dockerfile: deploy/Dockerfile}
    network_mode: none
    entrypoint: [/bin/sh, -ec]
    command:
      - |
        logmill certs --dir certs --host logmill-1 --host logmill-2 --host logmill-3
        cp certs/ca.pem certs/node.pem certs/node-key.pem /etc/logmill/tls/
    volumes: ["authority:/var/lib/logmill", "tls:/etc/logmill/tls"]

  # The administrator's command line: docker compose run --rm cli cluster status
  cli:
    <<: *container
    profiles: [cli]
    environment:
      LOGMILL_SERVER: logmill-1:7450,logmill-2:7450,logmill-3:7450
      LOGMILL_TLS_CA: certs/ca.pem
      LOGMILL_TLS_CERT: certs/admin.pem
      LOGMILL_TLS_KEY: certs/admin-key.pem
    volumes: ["authority:/var/lib/logmill:ro"]

  logmill-1:
    <<: *node
    command:
      - serve
      - --node-id=1
      - --peers=1=logmill-1:7450,2=logmill-2:7450,3=logmill-3:7450
      - --data-dir=/var/lib/logmill/data
      - --listen=0.0.0.0:7450
      - --kafka-listen=0.0.0.0:9092
      - --kafka-advertise=127.0.0.1:9091
      - --pg-listen=0.0.0.0:5450
      - --tls-ca=/etc/logmill/tls/ca.pem
      - --tls-cert=/etc/logmill/tls/node.pem
      - --tls-key=/etc/logmill/tls/node-key.pem
    ports: ["127.0.0.1:7451:7450", "127.0.0.1:9091:9092", "127.0.0.1:5451:5450"]
    volumes: ["data-1:/var/lib/logmill", "tls:/etc/logmill/tls:ro"]

  logmill-2:
    <<: *node
    command:
      - serve
      - --node-id=2
      - --peers=1=logmill-1:7450,2=logmill-2:7450,3=logmill-3:7450
      - --data-dir=/var/lib/logmill/data
      - --listen=0.0.0.0:7450
      - --kafka-listen=0.0.0.0:9092
      - --kafka-advertise=127.0.0.1:9092
      - --pg-listen=0.0.0.0:5450
      - --tls-ca=/etc/logmill/tls/ca.pem
      - --tls-cert=/etc/logmill/tls/node.pem
      - --tls-key=/etc/logmill/tls/node-key.pem
    ports: ["127.0.0.1:7452:7450", "127.0.0.1:9092:9092", "127.0.0.1:5452:5450"]
    volumes: ["data-2:/var/lib/logmill", "tls:/etc/logmill/tls:ro"]

  logmill-3:
    <<: *node
    command:
      - serve
      - --node-id=3
      - --peers=1=logmill-1:7450,2=logmill-2:7450,3=logmill-3:7450
      - --data-dir=/var/lib/logmill/data
      - --listen=0.0.0.0:7450
      - --kafka-listen=0.0.0.0:9092
      - --kafka-advertise=127.0.0.1:9093
      - --pg-listen=0.0.0.0:5450
      - --tls-ca=/etc/logmill/tls/ca.pem
      - --tls-cert=/etc/logmill/tls/node.pem
      - --tls-key=/etc/logmill/tls/node-key.pem
    ports: ["127.0.0.1:7453:7450", "127.0.0.1:9093:9092", "127.0.0.1:5453:5450"]
    volumes: ["data-3:/var/lib/logmill", "tls:/etc/logmill/tls:ro"]

volumes:
  authority:
  tls:
  data-1:
  data-2:
  data-3:
