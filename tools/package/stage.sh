#!/bin/sh
# usage: stage.sh FOLDER
# Builds this checkout and lays out in FOLDER all that is installed. No file there names its own place.
set -eu
stage=$1
cd "$(dirname "$0")/../.."
command -v ninja >/dev/null || { echo "libfp4: ninja is missing; tools/setup.sh installs it" >&2 && exit 1; }
ninja build/libfp4.a build/libfp4.so build/libfp4_checkpoint.a build/fp4run build/fp4gen

version=$(tools/package/version.sh)
mkdir -p "$stage/bin" "$stage/include" "$stage/lib/pkgconfig" "$stage/lib/cmake/fp4" "$stage/share/libfp4/examples"
cp build/fp4run build/fp4gen "$stage/bin"
cp api/fp4.h tools/checkpoint/fp4_checkpoint.h "$stage/include"
cp build/libfp4.a build/libfp4_checkpoint.a "$stage/lib"
# -lfp4 would find the shared library, and build systems that read fp4.pc do not all understand -l:libfp4.a.
ln -s libfp4.a "$stage/lib/libfp4_static.a"
cp build/libfp4.so "$stage/lib/libfp4.so.0"
ln -s libfp4.so.0 "$stage/lib/libfp4.so"
cp tools/package/fp4-config.cmake "$stage/lib/cmake/fp4"
sed "s/@VERSION@/$version/" tools/package/fp4-config-version.cmake.in >"$stage/lib/cmake/fp4/fp4-config-version.cmake"
for package in fp4 fp4_checkpoint; do
  sed "s/@VERSION@/$version/" tools/package/$package.pc.in >"$stage/lib/pkgconfig/$package.pc"
done
cp tools/examples/*.c tools/examples/CMakeLists.txt tools/fp4gen/text.py \
  "$stage/share/libfp4/examples"
for manual in README.md docs; do
  [ ! -e $manual ] || cp -R $manual "$stage/share/libfp4"
done
chmod -R u=rwX,go=rX "$stage"
