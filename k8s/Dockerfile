# From the repository's root: docker build -f k8s/Dockerfile -t rsc-dist .
# torch's wheels bring the CUDA libraries, and the node's container toolkit mounts the driver.
ARG BASE=python:3.14-slim-trixie
FROM ${BASE}

# GKE mounts the driver at /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/rsc/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PYTHONUNBUFFERED=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /opt/rsc

# For train.compile.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists

# The large wheels come first, so that a change to the code does not fetch them again.
# PyPI's are built for CUDA 13, which needs driver 580. For an older one, or a V100, build with
# --build-arg TORCH="torch torchaudio torchvision --index-url https://download.pytorch.org/whl/cu126"
ARG TORCH="torch torchaudio torchvision"
RUN python3 -m venv venv && pip install --no-cache-dir $TORCH
COPY pyproject.toml README.md source/
COPY shards source/shards
COPY rsc_dist source/rsc_dist
COPY launch launch
RUN pip install --no-cache-dir "./source[deepspeed]" tensorboard \
    && rm -r source && useradd --uid 1000 --create-home rsc

USER 1000:1000
CMD ["rsc", "--help"]
