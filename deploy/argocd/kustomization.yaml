# Adds Garenne's health checks to argocd-cm. List this folder under `components` where you install Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options:
      disableNameSuffixHash: true
    files:
      - resource.customizations.health.garenne.dev_EventExchange=health.lua
      - resource.customizations.health.garenne.dev_EventConsumer=health.lua
      - resource.customizations.health.garenne.dev_EventPublisher=health.lua
      - resource.customizations.health.garenne.dev_EventReplay=health.lua
