#!/bin/sh
# Installs libfp4, from a checkout (which it builds first) or from an unpacked release archive.
set -eu
usage="usage: [DESTDIR=ROOT] $0 PREFIX"
case $#:${1-} in
1:-h | 1:--help) echo "$usage" && exit ;;
1:[!-]*) ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
prefix=${DESTDIR:+$DESTDIR/}$1
draft=.fp4-new
umask 022

fail() {
  echo "libfp4: $*" >&2
  exit 1
}

mkdir -p "$prefix" || fail "cannot create $prefix"
prefix=$(CDPATH='' cd "$prefix" && pwd -P)
here=$(CDPATH='' cd "$(dirname "$0")" && pwd -P)
[ -w "$prefix" ] || fail "cannot write to $prefix"
scratch=$(mktemp -d)
: >"$scratch/files"

clean_up() {
  while read -r file; do rm -f "$prefix/$file$draft" 2>/dev/null || :; done <"$scratch/files"
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 1' HUP INT TERM

stage=$here
if [ ! -f "$here/lib/libfp4.a" ]; then
  stage=$scratch/stage
  "$here/package/stage.sh" "$stage"
fi
(cd "$stage" && find bin include lib share ! -type d) >"$scratch/files"

# Everything is copied before anything is replaced, so a full disk leaves an earlier installation whole.
while read -r file; do
  [ ! -d "$prefix/$file" ] || fail "$prefix/$file is a folder; nothing was replaced"
  { mkdir -p "$(dirname "$prefix/$file")" && cp -Pf "$stage/$file" "$prefix/$file$draft"; } ||
    fail "cannot write $prefix/$file; nothing was replaced"
done <"$scratch/files"
while read -r file; do mv -f "$prefix/$file$draft" "$prefix/$file"; done <"$scratch/files"
echo "libfp4 is installed in $prefix; try $prefix/bin/fp4run"
