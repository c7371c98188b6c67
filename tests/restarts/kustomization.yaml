# The Python example `shipping`, and a driver that keeps it under a backlog. run.sh applies this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../examples/python/shipping, driver.yaml]
patches:
  # An attempt that is spent is then a dead letter.
  - patch: |-
      apiVersion: garenne.dev/v1alpha1
      kind: EventConsumer
      metadata: {name: shipping}
      spec:
        retry: {maxAttempts: 1, delays: null}
configMapGenerator:
  - {name: driver, files: [driver.py]}
