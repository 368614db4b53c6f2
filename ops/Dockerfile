# Build with ./build.sh. The base is NVIDIA's Triton image, and filbert takes the place of its fil backend.
#   CPU_ONLY=1  leaves out CuPy
#   SMALL=1     is for a plain Python base instead, and adds the old Triton from `filbert install-server`
ARG BASE_IMAGE=nvcr.io/nvidia/tritonserver:26.10-py3
ARG SERVER_IMAGE=server


FROM ${BASE_IMAGE} AS server
ARG CPU_ONLY=0
ARG SMALL=0
ARG NUMPY=2
USER root
# Triton's Python models take their packages from the first python3 on PATH, which in NVIDIA's image must stay the
# system's. So /opt/filbert/python leads to filbert's environment only in the small image.
ENV PATH=/opt/filbert/wrappers:/opt/filbert/python:${PATH} \
    FILBERT_CACHE_DIR=/var/cache/filbert/timings \
    CUPY_CACHE_DIR=/var/cache/filbert/cupy

# The dependencies get a layer of their own, which a change to the source leaves alone.
COPY pyproject.toml uv.lock /tmp/project/
COPY ci/common.sh /tmp/project/ci/
COPY ops/install.sh ops/slim.sh /tmp/project/ops/
RUN /tmp/project/ops/install.sh dependencies

COPY README.md LICENSE hatch_build.py /tmp/project/
COPY src /tmp/project/src
COPY ops/filbert ops/tritonserver ops/healthcheck /opt/filbert/wrappers/
RUN /tmp/project/ops/install.sh filbert && rm -r /tmp/project

# A number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 8000 8001 8002 8003
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["healthcheck"]
CMD ["tritonserver", "--model-repository=/models", "--json-port=8003"]


# The server image plus the tests, so that what is tested is what ships.
FROM ${SERVER_IMAGE} AS test
ARG CPU_ONLY=0
USER root
WORKDIR /project
COPY pyproject.toml uv.lock ./
COPY ci/common.sh ci/
COPY ops/install.sh ops/
RUN ops/install.sh tests

COPY . .
RUN chown -R 10001 /project
USER 10001
# NVIDIA's image puts DALI's NumPy on PYTHONPATH.
ENV PYTHON=/opt/filbert/bin/python PYTHONPATH="" CPU_ONLY=${CPU_ONLY}
HEALTHCHECK NONE
ENTRYPOINT ["/project/qa/run_tests.sh"]
CMD []
