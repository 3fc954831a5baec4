#!/bin/sh
# tests/report, on a build folder of stand-ins: it goes on after a failure, says which step failed, and keeps the costs.
set -eu
FP4_BUILD=$(mktemp -d)
export FP4_BUILD
trap 'rm -rf "$FP4_BUILD"' EXIT

stand_in() { # PROGRAM BODY
  mkdir -p "$(dirname "$FP4_BUILD/$1")"
  printf '#!/bin/sh\n%s\n' "$2" >"$FP4_BUILD/$1"
  chmod +x "$FP4_BUILD/$1"
}

holds() {
  grep -q "$1" "$FP4_BUILD/report.txt" || { echo "the report lacks '$1'" && exit 1; }
}

for program in core/harness core/scenarios core/defaults core/globals nvidia/loader/partition; do
  stand_in "tests/$program" true
done
stand_in tests/core/rounding 'echo a wrong code; exit 1'
stand_in fp4run 'echo "fp4run $*" {\"memory\": 8000000000}'
# shellcheck disable=SC2016
stand_in tools/costs/refit 'echo "COST(fixed)" >"$1"'

if tests/report --device cuda:1; then
  echo "a failed check left the status 0" && exit 1
fi
holds '^rounding: a wrong code'
holds '^FAILED   checks: rounding'
holds '^ok       checks: small'
holds '^skipped  checks: far, for want of memory'
holds '^fp4run bench --device cuda:1 sweep'
holds '^COST(fixed)'
