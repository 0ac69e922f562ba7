apiVersion: v2
name: fusebox
description: An LLM failover gateway that runs as one filter in stock Envoy
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
