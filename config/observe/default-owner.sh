#!/bin/sh
# Level-driven: every Service has an `owner` label.
#
#   updater observe services -- ./default-owner.sh platform
set -eu
owner=$1 namespace=$2 name=$3

# The event may be old, so the server says what is true now: the selector finds the Service only if it
# still exists and still has no owner. That also ends the loop, since our own write is another event.
kubectl label services --namespace="$namespace" --field-selector="metadata.name=$name" \
  --selector='!owner' "owner=$owner"
