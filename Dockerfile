# One image for servers and workers.
FROM golang:1.26-trixie AS build
WORKDIR /src
COPY scripts/lib.sh scripts/prerequisites.sh scripts/
RUN scripts/prerequisites.sh build
COPY . .
ARG VERSION=unknown
# The cache keeps gVisor and the sandboxes' base image, which take minutes to build.
RUN --mount=type=cache,target=/root/.cache --mount=type=cache,target=/go/pkg/mod \
    make build VERSION="$VERSION" && scripts/install.sh /opt/bulkhead

FROM debian:trixie-slim
# curl is for health checks. tini reaps the shims, which leave their parent.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/bulkhead --shell /usr/sbin/nologin bulkhead \
    && install -d -o bulkhead -g bulkhead /var/lib/bulkhead
COPY --from=build /opt/bulkhead /opt/bulkhead
ENV PATH=/opt/bulkhead:$PATH
ENV BULKHEAD_DATA_DIR=/var/lib/bulkhead
# A worker is run as root instead.
USER 10001:10001
ENTRYPOINT ["tini", "--", "bulkhead"]
CMD ["server"]
