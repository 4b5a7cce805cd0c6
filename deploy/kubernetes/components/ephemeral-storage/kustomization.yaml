# Tells the sidecar the ephemeral-storage limit of the container named `server`. A pod with no container of
# that name would not start, so copy the patch and change the name.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target: {labelSelector: headroom=sidecar, kind: Deployment|StatefulSet|DaemonSet|Job}
