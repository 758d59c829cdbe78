#!/bin/sh
# Creates the namespace if it is missing, with the embedded engine's retention.
set -eu

for _ in $(seq 30); do
  temporal operator namespace describe --namespace "$TEMPORAL_NAMESPACE" >/dev/null 2>&1 && exit 0
  # An open port is not yet a server that answers, so this may fail at first.
  temporal operator namespace create --namespace "$TEMPORAL_NAMESPACE" --retention 720h || true
  sleep 2
done
exit 1
