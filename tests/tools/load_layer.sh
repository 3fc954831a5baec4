#!/bin/sh
# usage: load_layer.sh PROGRAM
# Runs a build of tools/examples/load_layer.c on a layer of two rows: 32 values of 6, and 32 of -1, times 2 * 0.25.
set -eu
model=$(mktemp -d)
trap 'rm -r "$model"' EXIT
header='{"x.weight":{"dtype":"U8","shape":[2,16],"data_offsets":[0,32]},
"x.weight_scale":{"dtype":"F8_E4M3","shape":[2,2],"data_offsets":[32,36]},
"x.weight_scale_2":{"dtype":"F32","shape":[],"data_offsets":[36,40]}}'
{
  printf '\0\1\0\0\0\0\0\0%-256s' "$header"
  printf '%16s' '' | tr ' ' '\167'
  printf '%16s' '' | LC_ALL=C tr ' ' '\252'
  printf '\100\100\100\100\0\0\200\76'
} >"$model/model.safetensors"
printed=$("$1" "$model" x | paste -s -d ' ' -)
[ "$printed" = "96 -16" ] || { echo "FAILED: $1 printed '$printed'" && exit 1; }
