#!/bin/sh
# Builds the last commit afresh and packs it, with every GPU target unless FP4_TARGETS chooses some.
# One commit and one set of tools give the same bytes, whoever builds them, where and when.
set -eu
usage="usage: $0 [FOLDER]   (default: dist/ in the checkout)"
case $#:${1-} in
1:-h | 1:--help) echo "$usage" && exit ;;
0: | 1:[!-]*) ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd)
folder=${1:-$root/dist}
[ -e "$root/.git" ] || { echo "libfp4: a release is made from a git commit, and $root is no clone" >&2 && exit 1; }
git -C "$root" diff --quiet HEAD || echo "libfp4: uncommitted changes are not in the release" >&2
mkdir -p "$folder"
folder=$(CDPATH='' cd "$folder" && pwd)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch" "$folder/.fp4-release.$$"' EXIT
trap 'exit 1' HUP INT TERM
mkdir "$scratch/source"
git -C "$root" archive HEAD | tar -x -C "$scratch/source"
export LC_ALL=C FP4_REQUIRE_TARGETS=1
unset GZIP TAR_OPTIONS
name=libfp4-$("$scratch/source/tools/package/version.sh")-$(${CC:-cc} -dumpmachine | sed 's/-.*-linux/-linux/')
"$scratch/source/tools/package/stage.sh" "$scratch/$name"
cp "$scratch/source/tools/install.sh" "$scratch/$name"

tar -c -f "$scratch/$name.tar" -C "$scratch" --format=ustar --sort=name --owner=0 --group=0 --numeric-owner \
  --mode=u=rwX,go=rX,a-s --mtime="@$(git -C "$root" log -1 --format=%ct)" "$name"
gzip -9 -n <"$scratch/$name.tar" >"$folder/.fp4-release.$$"
mv -f "$folder/.fp4-release.$$" "$folder/$name.tar.gz"
sha256sum "$folder/$name.tar.gz"
