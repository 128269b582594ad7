# Gives the first Pod the name by which the others find it.
apiVersion: v1
kind: Service
metadata:
  name: rsc-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: rsc-train-nodes}
  ports: [{name: rendezvous, port: 29500}]
