# .ci/release builds and tries these archives and wheels. docs/development.md says how a release is cut.
version: 2
project_name: dormouse
dist: .cache/dist

builds:
  - main: ./cmd/dormouse
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    env: [CGO_ENABLED=0]
    # The go command stamps the version from the tag, as it does for `go install`.
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w]
    mod_timestamp: "{{ .CommitTimestamp }}"
    hooks:
      post: # Each binary also goes into a wheel, which takes its platform from the binary.
        - cmd: python3 -m pip wheel --no-deps --wheel-dir .cache/dist ./python
          env: ["DORMOUSE_BINARY={{ .Path }}"]

archives:
  - formats: [tar.gz]
    name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE, README.md]

checksum:
  name_template: checksums.txt
  extra_files: [{ glob: .cache/dist/*.whl }]

release:
  github: { owner: dormouse, name: dormouse }
  draft: true
  extra_files: [{ glob: .cache/dist/*.whl }]
