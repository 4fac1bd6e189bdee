# From the repository's root:  docker build -f deploy/Dockerfile -t distcluster:0.1.0 .
# The base must have the Python that .python-version names.
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
COPY .python-version pyproject.toml README.md /source/
RUN "python$(cat /source/.python-version)" -m venv /opt/distcluster
COPY distcluster /source/distcluster
# Such as "--no-index --find-links /wheels", or a mirror's address.
ARG PIP_OPTIONS=""
RUN /opt/distcluster/bin/pip install --quiet --no-cache-dir ${PIP_OPTIONS} "/source[s3,cubes]"

# Compiled kernels suit one kind of CPU, so by default they are built for any with AVX2.
# Empty values mean the building machine's own CPU.
FROM ${BASE}
ARG CPU_NAME=x86-64-v3
ARG CPU_FEATURES=+avx2,+fma
COPY --from=build /opt/distcluster /opt/distcluster
COPY deploy/image/start deploy/image/warm.py /opt/distcluster/bin/
COPY examples /opt/distcluster/examples
ENV PATH=/opt/distcluster/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    KERNEL_CPU_NAME=${CPU_NAME} \
    KERNEL_CPU_FEATURES=${CPU_FEATURES}
RUN start python /opt/distcluster/bin/warm.py \
    && mv /tmp/kernels /opt/distcluster/kernels \
    && chmod -R a+rX /opt/distcluster/kernels
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["start"]
CMD ["distcluster", "--help"]
