FROM golang:1.26.8-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN --mount=type=cache,target=/go/pkg/mod go mod download
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 go build -ldflags='-s -w' -o /dormouse ./cmd/dormouse

# Cells run in this Python. A profile's packages go over its own, in the data folder.
FROM python:3.13.7-slim-bookworm
RUN useradd --uid 10001 --create-home dormouse && install -d -o dormouse -g dormouse -m 0700 /data
COPY --from=build /dormouse /usr/local/bin/dormouse
USER 10001
WORKDIR /home/dormouse
ENV DORMOUSE_DATA_DIR=/data
VOLUME /data
ENTRYPOINT ["dormouse"]
CMD ["worker"]
