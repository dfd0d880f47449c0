apiVersion: v2
name: kproxy
description: Works out which kube-proxy each node should run, and keeps it running
type: application
version: 0.1.0
appVersion: 0.1.0
# Tokens bound to a Node.
kubeVersion: ">=1.31.0-0"
