#!/bin/sh
# usage: nvidia.sh HOST_FOLDER HOST_FLAGS
# Builds, for each NVIDIA target of loader/targets.def, its cubins and the loader's list of them. Ninja has no loops, and
# cannot include a file that a clean checkout lacks, so these statements are written out and given to a second ninja.
set -eu
table=tools/build/targets.sh

family_statements() { # TARGET FAMILY [FOLDER HEADER]
  folder=${3:-ptx/$2}
  header=$folder/${4:-$2.h}
  [ -f "$header" ] || header=$folder/arguments.h
  cat <<END
build build/gpu/$1/$2.cubin: cubin $(echo "$folder"/*.ptx.m4) | build/config/$1
  target = $1
  header = $header
build build/gpu/$1/$2.packed: pack build/gpu/$1/$2.cubin | tools/build/pack-cubin.sh build/gpu/repack
  target = $1
build \$out/blobs/$2_$1.o: embed build/gpu/$1/$2.packed | \$toolchain
  name = $2_$1
END
}

statements() { # HOST_FOLDER HOST_FLAGS
  printf 'builddir = build/gpu\nout = %s\nvariant_cflags = %s\ninclude tools/build/rules.ninja\n' "$1" "$2"
  echo 'build build/gpu/repack: native tools/build/repack.c'
  objects='' fp4gen=''
  for target in $($table targets | grep '^sm_'); do
    for family in $($table families "$target"); do
      family_statements "$target" "$family"
      objects="$objects \$out/blobs/${family}_$target.o"
    done
    family_statements "$target" fp4gen tools/fp4gen kernels.h
    fp4gen="$fp4gen \$out/blobs/fp4gen_$target.o"
    objects="$objects \$out/loader/cuda/$target.o"
    DRIVER=13.0
    . "build/config/$target"
    echo "build \$out/loader/cuda/$target.o: cc loader/cuda/targets.c | \$toolchain"
    echo "  cflags = -DSM=${target#sm_} -DOLDEST_DRIVER=${DRIVER%.*}0${DRIVER#*.}0" \
      "'-DFAMILIES(X)=$($table families "$target" | xargs printf 'X(%s)')'" \
      "'-DSERVED_GPUS(X)=$($table served "$target" | xargs printf 'X(%s)')'"
  done
  echo "build \$out/nvidia-objects: objects$objects"
  echo "build \$out/tools/fp4gen/cubins: objects$fp4gen"
}

statements "$@" >"$1/nvidia.ninja"
ninja -f "$1/nvidia.ninja" -j "$(nproc)"
