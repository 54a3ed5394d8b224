#!/usr/bin/env bash
# As root, runs a command as nobody: as-nobody.sh HIDDEN SHOWN[:SHOWN...] CMD...
#
# In the command's own mount namespace the folder HIDDEN is empty, and so is any folder that
# would bar the way to one that is SHOWN, as /root does.
set -euo pipefail

if [ -z "${INSIDE:-}" ]; then
  INSIDE=1 exec unshare --mount "$0" "$@"
fi
covered=("$1") held=()
IFS=: read -ra shown <<<"$2"
shift 2
for folder in "${shown[@]}"; do
  exec {descriptor}<"$folder"
  held+=("$descriptor")
  while folder=$(dirname "$folder") && [ "$folder" != / ]; do
    [[ $(stat -L -c %A "$folder") == *[xt] ]] || covered+=("$folder")
  done
done
for folder in "${covered[@]}"; do
  [ ! -d "$folder" ] || mount -t tmpfs -o mode=755 none "$folder"
done
umask 022
for i in "${!shown[@]}"; do
  mkdir -p "${shown[i]}"
  descriptor=${held[i]}
  mount --no-canonicalize --bind "/proc/self/fd/$descriptor" "${shown[i]}"
  exec {descriptor}<&-
done
cd "$PWD"
exec env -u INSIDE setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
