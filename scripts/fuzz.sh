#!/bin/sh
# Runs each fuzz target for a time: scripts/fuzz.sh [DURATION [PACKAGE...]], by default 10s and ./...
# A failing input lands in its package's testdata/fuzz, where `go test` runs it from then on.
set -eu
cd "$(dirname "$0")/.."
duration=${1:-10s}
[ $# -gt 1 ] && shift || set -- ./...
scratch=$(mktemp -d)
# Many targets write each input to a file, which is far quicker in memory.
[ -w /dev/shm ] && files=/dev/shm || files=$scratch
trap 'rm -rf "$scratch"' EXIT
module=$(go list -m)
folders=$(go list -f '{{.Dir}}' "$@")
failed=0

# Go's fuzzer now and then takes the end of its own time for a failure, and has no failing input.
ran_out_of_time() {
	grep -qx ' *context deadline exceeded' "$scratch/log" && ! grep -q 'Failing input' "$scratch/log"
}

while read -r folder; do
	targets=$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' "$folder"/*.go)
	[ -n "$targets" ] || continue
	# `go test -fuzz` would also instrument every library, which takes minutes and steers the search into them.
	go test -c -vet=off -gcflags="$module/...=-d=libfuzzer" -o "$scratch/test" "$folder"
	for target in $targets; do
		if (cd "$folder" && TMPDIR=$files "$scratch/test" -test.run='^$' -test.fuzz="^$target\$" -test.fuzztime="$duration" -test.fuzzminimizetime=200x \
			-test.fuzzcachedir="$(go env GOCACHE)/fuzz/$module/${folder##*/}") >"$scratch/log" 2>&1 ||
			ran_out_of_time; then
			echo "ok   ${folder#"$PWD"/} $target, $(sed -n 's/.*execs: \([0-9]*\).*/\1/p' "$scratch/log" | tail -n 1) inputs"
		else
			failed=1
			echo "FAIL ${folder#"$PWD"/} $target"
			grep -v '^fuzz: ' "$scratch/log" | head -n 30
		fi
	done
done <<END
$folders
END
exit $failed
