# Any image with Python 3.11 or later and pip will do as BASE.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m pip install --no-cache-dir --target /opt/uv uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/labelfield UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml ./
COPY client/pyproject.toml client/
RUN /opt/uv/bin/uv sync --no-dev --no-install-local
COPY . .
RUN /opt/uv/bin/uv sync --no-dev --no-editable

# Kernels for standard instruction sets, not for this machine's processor. The service picks the best one it can run.
ENV LABELFIELD_CACHE_DIR=/opt/labelfield/kernels LABELFIELD_PORTABLE_KERNELS=1
RUN if [ "$(uname -m)" = x86_64 ]; then targets="x86-64-v2 x86-64-v3"; else targets=generic; fi; \
    for target in $targets; do \
        NUMBA_CPU_NAME=$target /opt/labelfield/bin/python -P -c \
            "from solvers.runtime.compiler import compile_kernels; compile_kernels()" || exit 1; \
    done

FROM ${BASE}
RUN useradd --uid 10001 --no-log-init --home-dir /data labelfield && install -d -o labelfield -g labelfield /data
COPY --from=build /opt/labelfield /opt/labelfield
ENV PATH=/opt/labelfield/bin:$PATH \
    LABELFIELD_CACHE_DIR=/opt/labelfield/kernels \
    LABELFIELD_PORTABLE_KERNELS=1 \
    LABELFIELD_DATA_DIR=/data
USER 10001
# With no writable /tmp, Python keeps temporary files in the working directory.
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-I", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=5); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["labelfield"]
CMD ["serve", "--host", "0.0.0.0"]
