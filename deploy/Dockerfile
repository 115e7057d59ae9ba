# From the repository's root: docker build --file deploy/Dockerfile --tag logmill:0.1.0 .
FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends jq libclang-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    tools/scripts/build-optimised \
    && install -D --strip target/release/logmill /out/logmill \
    && tools/scripts/licences --notices >/out/THIRD-PARTY.txt

FROM debian:bookworm-slim
# The roots are for sinks that speak TLS, and curl is for health checks. A new volume takes its folder's owner.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 logmill \
    && useradd --uid 10001 --gid logmill --home-dir /var/lib/logmill --shell /usr/sbin/nologin logmill \
    && install -d -o logmill -g logmill -m 0750 /var/lib/logmill /etc/logmill/tls
COPY --from=build /out/logmill /usr/local/bin/
COPY --from=build /source/LICENSE /out/THIRD-PARTY.txt /usr/share/doc/logmill/
USER 10001:10001
WORKDIR /var/lib/logmill
EXPOSE 7450/tcp 7450/udp 9092/tcp 5450/tcp
ENTRYPOINT ["logmill"]
CMD ["--help"]
