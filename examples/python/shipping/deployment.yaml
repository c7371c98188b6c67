apiVersion: apps/v1
kind: Deployment
metadata:
  name: shipping
  labels: {garenne.dev/sidecar: "true"}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: shipping}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shipping}
    spec:
      # The drain takes up to 25 seconds, and the application stops after it.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The component adds the rest.
        - name: garenne
          args: ["--target=http://127.0.0.1:8000/events"]
          volumeMounts:
            - {name: consumer, mountPath: /bindings/consumer, readOnly: true}
            - {name: publisher, mountPath: /bindings/publisher, readOnly: true}
      containers:
        - name: shipping
          # Yours, built from ../Dockerfile.
          image: registry.example.com/shipping
          command: [uvicorn, "shipping:app"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: consumer
          secret: {secretName: garenne-consumer-shipping}
        - name: publisher
          secret: {secretName: garenne-publisher-shipping}
