# Any image with a shell, glibc and a `python` of 3.11 to 3.14, the newest with all our wheels.
ARG BASE=docker.io/library/python:3.14-slim

FROM $BASE AS build
COPY . /src
RUN python -m venv /opt/dra && /opt/dra/bin/pip install --no-cache-dir '/src[wasm]'
# Only `dra demo` and dra.testing need these, and they take 100 MB.
RUN /opt/dra/bin/pip uninstall --yes cryptography py-rattler

FROM $BASE
COPY --from=build /opt/dra /opt/dra
# Modules copied into /opt/extensions can be named as module:Class.
ENV PATH=/opt/dra/bin:$PATH PYTHONPATH=/opt/extensions PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["dra"]
