apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - workload.yaml

# Point this at the image built from the Dockerfile.
images:
  - name: edge
    newName: registry.example.com/edge
    newTag: latest

configMapGenerator:
  - name: edge
    files: [edge.yaml]
    # Under one name, a change reaches the running pods, and --watch reloads them.
    options: {disableNameSuffixHash: true}
