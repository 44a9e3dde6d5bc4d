# From the repository's root: docker build -f deploy/Dockerfile -t chat-processor .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags='-s -w' -o /out/processor ./cmd/processor \
 && mkdir -p /out/writable/var/lib/chat-processor \
 && mkdir -m 1777 /out/writable/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /out/writable/ /
COPY --from=build /out/processor /usr/local/bin/processor
ENV PATH=/usr/local/bin \
    PROCESSOR_STATE_DIR=/var/lib/chat-processor \
    PROCESSOR_ADMIN_LISTEN=:9464
USER 65532:65532
# Mount the configuration here as processor.yaml.
WORKDIR /etc/chat-processor
VOLUME /var/lib/chat-processor
EXPOSE 9464
ENTRYPOINT ["processor"]
CMD ["run"]
