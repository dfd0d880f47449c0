# Set your image below, or in a kustomization that has this folder as a resource. Then: kubectl apply -k
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kproxy.yaml
# images:
#   - {name: localhost/kproxy, newName: registry.example.com/kproxy, newTag: 0.1.0}
