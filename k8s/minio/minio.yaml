apiVersion: v1
kind: Service
metadata:
  name: rsc-minio
spec:
  selector: {app.kubernetes.io/name: rsc-minio}
  ports: [{name: s3, port: 9000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rsc-minio
spec:
  serviceName: rsc-minio
  selector:
    matchLabels: {app.kubernetes.io/name: rsc-minio}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rsc-minio}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: minio
          image: rsc-minio
          args: [server, /data, --certs-dir, /tmp/certs]
          env:
            - {name: MINIO_ROOT_USER, valueFrom: {secretKeyRef: {name: rsc-store, key: AWS_ACCESS_KEY_ID}}}
            - {name: MINIO_ROOT_PASSWORD, valueFrom: {secretKeyRef: {name: rsc-store, key: AWS_SECRET_ACCESS_KEY}}}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
          ports: [{containerPort: 9000}]
          readinessProbe:
            httpGet: {path: /minio/health/ready, port: 9000}
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
