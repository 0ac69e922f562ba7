#!/usr/bin/env bash
# Usage: check-failover.sh GATEWAY_URL PRIMARY_URL, for envoy.yaml in front of the two demo providers.
set -euo pipefail
gateway=$1 primary=$2

call() { curl --silent --show-error --noproxy '*' --max-time 30 "$@"; }

# Asks with `stream` set to $1, until the target $2 gives a reply that holds $3. Both servers may still be starting.
expect() {
  local reply question='{"model": "demo", "messages": [{"role": "user", "content": "Hello"}], "stream": '$1'}'
  for _ in $(seq 60); do
    reply=$(call --include "$gateway/v1/chat/completions" --data "$question" 2>&1) || true
    if [[ $reply == *"x-fusebox-target: $2"* && $reply == *"$3"* ]]; then
      echo "ok: $2 answered (stream: $1)"
      return
    fi
    sleep 1
  done
  printf 'expected an answer from %s, and got:\n%s\n' "$2" "$reply" >&2
  return 1
}

expect false primary "by primary."
call --fail --output /dev/null "$primary/demo/default" --data '{"status": 503}'
expect false backup "by backup."
expect true backup "data: [DONE]"
