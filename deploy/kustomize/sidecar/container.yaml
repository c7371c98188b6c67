apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      initContainers:
        - name: garenne
          image: garenne-sidecar
          # A native sidecar: it starts before the application, and stops after it.
          restartPolicy: Always
          env:
            - {name: GARENNE_PROBE_LISTEN, value: "[::]:7071"}
          ports:
            - {name: garenne, containerPort: 7071}
          lifecycle:
            preStop:
              exec: {command: [/garenne-sidecar, drain]}
          # The application starts once this passes, so it cannot be /readyz.
          startupProbe:
            httpGet: {path: /healthz, port: garenne}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: garenne}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: garenne}
            failureThreshold: 6
          volumeMounts:
            - {name: garenne-tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        # Large events wait here for their turn, so it must not be in memory.
        - {name: garenne-tmp, emptyDir: {}}
