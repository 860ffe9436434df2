# Any image with Python 3.11 or later and its venv module will do as the base.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
# pip lives in an environment of its own, which stays behind in this stage.
RUN python3 -m venv /tools && python3 -m venv --without-pip /opt/medpredict
WORKDIR /src
# With PACKAGES=onnx, the image can also serve ONNX models.
ARG PACKAGES=runtime
COPY requirements/${PACKAGES}.txt runtime.txt
RUN /tools/bin/pip --python /opt/medpredict/bin/python install --no-cache-dir -r runtime.txt
COPY pyproject.toml README.md ./
COPY models models
COPY app app
RUN /tools/bin/pip --python /opt/medpredict/bin/python install --no-cache-dir --no-deps .

FROM ${BASE_IMAGE}
# The official image has a pip of its own, and no bytecode for the standard library.
RUN if python3 -m pip --version 2>/dev/null; then python3 -m pip uninstall --yes pip; fi \
 && python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/medpredict /opt/medpredict
ENV PATH=/opt/medpredict/bin:$PATH MEDPREDICT_HOST=0.0.0.0 MEDPREDICT_PORT=8000
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=10s CMD ["python3", "-c", \
  "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', os.environ['MEDPREDICT_PORT']); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["medpredict"]
CMD ["serve"]
