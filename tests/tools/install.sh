#!/bin/sh
# usage: install.sh [TARGETS]
# Installs from a clone and from a release archive, builds the short examples against each through pkg-config and CMake,
# and compares two releases of one commit. By default it builds no GPU target and does not optimise, to stay quick;
# `tests/tools/install.sh all` tries the real release.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
"$root/tests/needs" git ./.git cmake pkg-config
export FP4_TARGETS="${1:-none}"
[ $# != 0 ] || export CFLAGS=-O0 CUDA_VISIBLE_DEVICES='' ROCR_VISIBLE_DEVICES=''
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*"
  exit 1
}

quietly() {
  "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" && fail "$*"; }
}

try_reader() { # PREFIX
  flags=$(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs fp4_checkpoint)
  eval "cc \"\$examples/load_layer.c\" $flags -o reader"
  "$root/tests/tools/load_layer.sh" ./reader
  "$root/tests/tools/load_layer.sh" cmake/load_layer
  cc "$examples/load_layer.c" -I"$1/include" -L"$1/lib" -lfp4_checkpoint -lfp4 -o reader
  LD_LIBRARY_PATH=$1/lib "$root/tests/tools/load_layer.sh" ./reader
  ! command -v c++ >/dev/null || c++ -fsyntax-only -Wall -Wpedantic -Werror -x c++ "$1/include/fp4_checkpoint.h"
  strangers=$(nm -g --defined-only "$1/lib/libfp4_checkpoint.a" | awk 'NF == 3 && $3 !~ /^fp4_/ { print $3 }')
  [ -z "$strangers" ] || fail "the reader's library defines $strangers"
  rm reader
}

try_installation() { # PREFIX
  examples=$1/share/libfp4/examples
  quietly "$1/bin/fp4run" --device cpu
  version=$(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --modversion fp4)
  [ "$("$1/bin/fp4run" --version)" = "fp4run $version" ] || fail "fp4.pc gives version $version"
  flags=$(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs fp4)
  eval "cc \"\$examples/quickstart.c\" $flags -o static" # eval, since pkg-config escapes spaces
  "$root/tests/tools/quickstart.sh" ./static
  eval "cc -shared -fPIC \"\$examples/quickstart.c\" $flags -o plugin.so"
  cc "$examples/quickstart.c" -I"$1/include" -L"$1/lib" -lfp4 -o dynamic
  LD_LIBRARY_PATH=$1/lib "$root/tests/tools/quickstart.sh" ./dynamic
  quietly cmake -G Ninja -S "$examples" -B cmake -DCMAKE_PREFIX_PATH="$1"
  quietly cmake --build cmake
  "$root/tests/tools/quickstart.sh" cmake/quickstart
  try_reader "$1"
  quietly cmake -G Ninja -S "$root/tests/tools/through_pkg_config" -B both -DCMAKE_PREFIX_PATH="$1"
  quietly cmake --build both
  "$root/tests/tools/quickstart.sh" both/quickstart
  rm -r both cmake static dynamic plugin.so
}

# The working tree, committed, so that the test sees changes that are not.
mkdir first
git -C "$root" ls-files --cached --others --exclude-standard | tar -c -C "$root" --ignore-failed-read -T - | tar -x -C first
quietly git -C first init
quietly git -C first add .
quietly git -C first -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit --no-verify -m test
quietly git clone first "second clone"

quietly "second clone/tools/install.sh" "from clone"
quietly first/tools/release.sh one
(umask 077 && export TZ=Asia/Tokyo && quietly "second clone/tools/release.sh" two)
cmp one/libfp4-*.tar.gz two/libfp4-*.tar.gz || fail "two releases of one commit differ"
rm -rf first "second clone"
try_installation "$scratch/from clone"

tar -x -f one/libfp4-*.tar.gz -C two
installer=$(echo two/libfp4-*/install.sh)
(export DESTDIR="$scratch/staged" && quietly "$installer" /usr)
diff -r "from clone" staged/usr || fail "the archive installs other files than the clone"

# An installation that cannot finish replaces nothing.
mkdir -p blocked/bin blocked/lib/libfp4.a
echo old >blocked/bin/fp4run
! "$installer" blocked 2>log || fail "a folder in a file's place went unnoticed"
[ "$(find blocked -type f -exec cat {} +)" = old ] || fail "a failed installation left files behind"

rm -rf two "from clone"
mv staged/usr moved
try_installation "$scratch/moved"
