#!/bin/sh
# Creates the namespace if it is missing, with the embedded engine's retention and search attributes.
set -eu

add_attributes() {
  temporal operator search-attribute create --namespace "$TEMPORAL_NAMESPACE" \
    --name DormouseStatus --type Keyword --name DormouseAgent --type Keyword
}

# An open port is not yet a server that answers, so each of these may fail at first.
for _ in $(seq 30); do
  if temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1; then
    add_attributes && exit 0
  else
    temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 720h || true
  fi
  sleep 2
done
exit 1
