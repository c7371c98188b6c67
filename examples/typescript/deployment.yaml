apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels: {garenne.dev/sidecar: "true"}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: shop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shop}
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
          args: ["--target=http://127.0.0.1:3000/events/{type}"]
          env:
            - name: GARENNE_DATABASE_URL
              valueFrom: {secretKeyRef: {name: shop-database, key: uri}}
          volumeMounts:
            - {name: consumer, mountPath: /bindings/consumer, readOnly: true}
            - {name: publisher, mountPath: /bindings/publisher, readOnly: true}
      containers:
        - name: shop
          # Yours, with this folder and its packages.
          image: registry.example.com/shop
          command: [node, app.ts]
          env:
            - name: DATABASE_URL
              valueFrom: {secretKeyRef: {name: shop-database, key: uri}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: consumer
          secret: {secretName: garenne-consumer-shop}
        - name: publisher
          secret: {secretName: garenne-publisher-shop}
