# TGI on an NVIDIA GPU. Its image needs root. Pod Security: baseline.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [server.yaml]
components:
  - ../../components/sidecar
  - ../../components/root-server
  - ../../components/nvidia
  - ../../components/ephemeral-storage
  - ../../components/readiness
  - ../../components/fit-check
patches:
  - path: headroom.yaml
images:
  - name: localhost/headroom
    newName: localhost/headroom # Where you pushed it; see docs/deploying/docker.md.
    newTag: 0.2.0
