#!/usr/bin/env bash
# Joins plain machines into a Ray cluster. Not run on real machines yet.
# On every machine first:  export RAY_AUTH_TOKEN=<one secret, from `openssl rand -hex 32`>
# On the head:             machines.sh head
# On each of the others:   machines.sh HEAD_IP
# Then on the head, with the same three variables set:  rotbench run SWEEP --address auto
#
# Ray listens on every interface and does not encrypt, so use a trusted network.
set -euo pipefail
: "${RAY_AUTH_TOKEN:?set the same token on every machine}"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

if [ "$1" = head ]; then
    ray start --head --port 6379 --include-dashboard=false
else
    ray start --address "$1:6379"
fi
