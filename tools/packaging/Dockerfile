# From the top of a checkout: docker build -f tools/packaging/Dockerfile -t twinpath .
# docs/ci.md says what a container must be allowed.

FROM debian:12 AS build
COPY . /source
WORKDIR /source
RUN tools/setup demo \
    && apt-get install -y --no-install-recommends file \
    && tools/build all \
    && cd build && cpack -G DEB

FROM debian:12-slim
COPY --from=build /source/build/twinpath_*.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/twinpath_*.deb \
        e2fsprogs fio fuse2fs fuse3 sqlite3 \
    && rm -r /tmp/twinpath_*.deb /var/lib/apt/lists/* \
    && useradd --create-home tester
USER tester
WORKDIR /home/tester
CMD ["twinpath", "doctor"]
