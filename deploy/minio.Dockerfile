# MinIO from conda-forge, since minio/minio is no longer on Docker Hub.
# MINIO_IMAGE names the stage below, or another image to use as it is.
ARG MINIO_IMAGE=conda-forge-minio

FROM mambaorg/micromamba:2.6.1 AS conda-forge-minio
RUN micromamba install --yes --name base --channel conda-forge minio-server=2025.01.20.14.49.07 \
    && micromamba clean --all --yes
# Root owns a new volume, and every file in one that minio/minio wrote.
USER root
ENTRYPOINT ["/opt/conda/bin/minio"]
CMD ["server", "/data"]

FROM ${MINIO_IMAGE}
