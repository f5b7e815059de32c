#!/bin/sh
# Relies on resync: deletes a ConfigMap once its `expires` label, in seconds since 1970, has passed.
# Time passes without an event, so only the resync brings the script back.
#
#   updater observe configmaps -l expires --resync-period 1m \
#     --template '{.metadata.labels.expires}' -- ./expire.sh
set -eu
namespace=$1 name=$2 expires=$3

case $expires in
  '' | *[!0-9]*)
    # No failure: that would count against --maximum-errors at every resync.
    echo "$namespace/$name: expires is not a number" >&2
    exit 0
    ;;
esac

if [ "$expires" -le "$(date +%s)" ]; then
  # The selector spares a ConfigMap whose time was extended after this event.
  kubectl delete configmaps --namespace="$namespace" --field-selector="metadata.name=$name" \
    --selector="expires=$expires"
fi
