#!/usr/bin/env bash
# Starts compose.yaml, breaks the primary provider, and checks that the backup answers. Needs Docker and curl.
set -euo pipefail
cd "$(dirname "$0")"

compose() { docker compose --project-name fusebox-test "$@"; }
trap 'test $? = 0 || compose logs; compose down' EXIT
compose up --build --detach
./check-failover.sh http://127.0.0.1:10000 http://127.0.0.1:10001
