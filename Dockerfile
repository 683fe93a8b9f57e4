FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/edge ./cmd/edge \
    && mkdir /out/state

# The base has CA certificates and a user, and no shell.
FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/edge /usr/bin/edge
COPY --from=build --chown=65532:65532 --chmod=700 /out/state /var/lib/edge
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV EDGE_STATE_DIR=/var/lib/edge
VOLUME /var/lib/edge
EXPOSE 8080
ENTRYPOINT ["/usr/bin/edge"]
CMD ["run", "-c", "/etc/edge/edge.yaml"]
