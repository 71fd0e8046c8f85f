# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg COMMIT=$(git rev-parse --short HEAD) -t nxwriter .
FROM golang:1.27-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libhdf5-dev pkg-config
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG COMMIT=unknown
RUN make build COMMIT="$COMMIT"

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libhdf5-103-1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data nxwriter \
    && install -d -o nxwriter -g nxwriter /data
COPY --from=build /src/bin/ /usr/local/bin/
USER 10001:10001
WORKDIR /data
VOLUME /data
ENTRYPOINT ["nxwriter"]
CMD ["--help"]
