# .ci/release builds and tries these archives. docs/development.md says how a release is cut.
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

archives:
  - formats: [tar.gz]
    name_template: "{{ .ProjectName }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    files: [LICENSE, README.md]

checksum:
  name_template: checksums.txt

release:
  github: { owner: dormouse, name: dormouse }
  draft: true
