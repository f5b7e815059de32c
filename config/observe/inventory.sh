#!/bin/sh
# Cleans up after deletions: $INVENTORY/NAMESPACE/NAME holds the cluster IP of each Service.
#
#   INVENTORY=/var/lib/inventory updater observe services -A --template '{.spec.clusterIP}' \
#     --names ./inventory.sh --names list -d ./inventory.sh -d remove -- ./inventory.sh add
set -eu
cd "${INVENTORY:?name a directory}"

case $1 in
  add)
    # A file for each object, so that parallel workers share nothing, and a rename, so that none is half written.
    mkdir -p "$2"
    printf '%s\n' "$4" >"$2/.$3"
    mv "$2/.$3" "$2/$3"
    ;;
  remove)
    # Only the namespace and the name are sure to come, and they may come twice.
    rm -f "$2/$3"
    ;;
  list)
    for entry in */*; do
      if [ -f "$entry" ]; then printf '%s\n' "$entry"; fi
    done
    ;;
esac
