# The image that `make image` builds, for those who prefer a container engine:
#
#   docker build --file Containerfile --tag localhost/berth:0.1.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libhwloc-dev libudev-dev pkg-config
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package berth && make gate && scripts/stage-image target/release/berth /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
ENTRYPOINT ["berth"]
