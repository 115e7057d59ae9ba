apiVersion: v2
name: logmill
description: A replicated log broker with a stream processor inside it
type: application
version: 0.1.0
appVersion: 0.1.0
# Pods are numbered from 1, and read their number from a label.
kubeVersion: ">=1.28.0-0"
