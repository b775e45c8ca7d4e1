ARG BASE=python:3.14-slim-trixie
FROM $BASE AS base
ENV PATH=/opt/venv/bin:$PATH

FROM base AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
# The dependencies get a layer of their own, so that a change to the code does not download torch again.
COPY pyproject.toml ./
RUN python -m venv --upgrade-deps /opt/venv \
 && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > all.txt \
 && grep '^torch' all.txt > torch.txt \
 && /opt/venv/bin/pip install --index-url "$TORCH_INDEX" -r torch.txt \
 && /opt/venv/bin/pip install -r all.txt
COPY . .
RUN pip install --no-deps .

FROM base
# The image tower is compiled at run time, for the processor that it finds.
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home textblind \
 && install -d -o textblind -g textblind /data /models
COPY --from=build /opt/venv /opt/venv
ENV TEXTBLIND_DATA_DIR=/data HF_HOME=/models PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/textblind
VOLUME ["/data", "/models"]
EXPOSE 8000
# A first start downloads the model, and may have to mine a circuit.
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["textblind"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
