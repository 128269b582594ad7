# A store for a trial cluster, at http://rsc-minio:9000. It takes its user and password from the Secret
# rsc-store, and does not start without one. Build its image from the Dockerfile here, and set it below.
resources: [minio.yaml]
images:
  - name: rsc-minio
    newName: rsc-minio
    newTag: latest
