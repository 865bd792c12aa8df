FROM python:3.11-slim AS build
COPY . /src
RUN python -m venv /opt/dra && /opt/dra/bin/pip install --no-cache-dir '/src[wasm]'
# Only `dra demo` and dra.testing need these, and they take 100 MB.
RUN /opt/dra/bin/pip uninstall --yes cryptography py-rattler

FROM python:3.11-slim
COPY --from=build /opt/dra /opt/dra
# Modules copied into /opt/extensions can be named as module:Class.
ENV PATH=/opt/dra/bin:$PATH PYTHONPATH=/opt/extensions PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["dra"]
