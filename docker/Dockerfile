# Build from the repository's root: docker build -f docker/Dockerfile .
FROM python:3.11-slim-bookworm AS build
RUN python -m venv /opt/opticdisc
COPY . /source
RUN /opt/opticdisc/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 opticdisc \
    && install -d -o opticdisc -m 700 /var/lib/opticdisc
COPY --from=build /opt/opticdisc /opt/opticdisc
ENV PATH=/opt/opticdisc/bin:$PATH \
    OPTICDISC_CONFIG=/etc/opticdisc/opticdisc.toml
USER opticdisc
WORKDIR /var/lib/opticdisc
VOLUME /var/lib/opticdisc
EXPOSE 11112
ENTRYPOINT ["opticdisc"]
CMD ["serve"]
