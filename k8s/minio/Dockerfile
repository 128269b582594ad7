# From the repository's root: docker build -t rsc-minio k8s/minio
# Docker Hub no longer has MinIO's own image. This is conda-forge's build, which the tests run: one static program.
FROM condaforge/miniforge3 AS package
RUN conda create --yes --prefix /opt/minio --override-channels --channel conda-forge minio-server

FROM debian:bookworm-slim
COPY --from=package /opt/minio/bin/minio /usr/local/bin/minio
ENV HOME=/tmp
USER 1000:1000
ENTRYPOINT ["minio"]
