apiVersion: v2
name: headroom
description: Warns before the pods on each node run out of GPU memory, memory or disk
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0" # For appArmorProfile.
