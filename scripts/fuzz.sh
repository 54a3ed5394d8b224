#!/bin/sh
# Runs each fuzz target for a time: scripts/fuzz.sh [DURATION [PACKAGE...]], by default 10s and ./...
# An input that fails, or hangs for 10 s, lands in its package's testdata/fuzz, where `go test` runs it
# from then on.
set -eu
cd "$(dirname "$0")/.."
duration=${1:-10s}
if ! echo "$duration" | grep -qx '[1-9][0-9]*[smh]'; then
	echo "$duration is not a duration like 30s, 5m or 1h" >&2
	exit 2
fi
seconds=$(($(echo "$duration" | sed 's/s//; s/m/*60/; s/h/*3600/')))
[ $# -gt 1 ] && shift || set -- ./...
scratch=$(mktemp -d)
# Many targets write each input to a file, which is far quicker in memory.
[ -w /dev/shm ] && files=/dev/shm || files=$scratch
trap 'rm -rf "$scratch"' EXIT
module=$(go list -m)
folders=$(go list -f '{{.Dir}}' "$@")
failed=0

# fuzz FOLDER TARGET gives Go's fuzzer numbers of inputs until the time is up. Given a time instead,
# it would end by killing a worker that has hung, and pass.
fuzz() {
	start=$(date +%s) inputs=0 batch=1000
	while [ $batch -gt 0 ]; do
		(cd "$1" && TMPDIR=$files "$scratch/test" -test.run='^$' -test.fuzz="^$2\$" -test.fuzztime=${batch}x \
			-test.fuzzminimizetime=200x -test.fuzzcachedir="$(go env GOCACHE)/fuzz/$module/${1##*/}") \
			>"$scratch/log" 2>&1 || return
		inputs=$((inputs + batch)) spent=$(($(date +%s) - start))
		batch=$((inputs * (seconds - spent) / (spent + 1)))
		[ $batch -le $((10 * inputs)) ] || batch=$((10 * inputs))
	done
}

while read -r folder; do
	targets=$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' "$folder"/*.go)
	[ -n "$targets" ] || continue
	# `go test -fuzz` would also instrument every library, which takes minutes and steers the search into them.
	go test -c -vet=off -gcflags="$module/...=-d=libfuzzer" -o "$scratch/test" "$folder"
	for target in $targets; do
		if fuzz "$folder" "$target"; then
			echo "ok   ${folder#"$PWD"/} $target, $inputs inputs"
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
