#!/bin/sh
# usage: pack-cubin.sh TARGET CUBIN OUTPUT
# Compresses a cubin to about a quarter, as a fat binary that the driver unpacks. The packer comes with ptxas 13.0. In
# this mode it writes the same bytes as 12.9's, in the LZ4 form that 12.1's writes too. Without it, a cubin stays as it is.
set -eu
ARCH='' FATBINARY=''
. "build/config/$1"
if [ -n "$FATBINARY" ]; then
  "$FATBINARY" --64 --compress-all --compress-mode=speed --create="$3" --image3="kind=elf,sm=${ARCH#sm_},file=$2"
  build/gpu/repack "$2" "$3"
else
  cp "$2" "$3"
fi
