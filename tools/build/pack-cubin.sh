#!/bin/sh
# usage: pack-cubin.sh TARGET CUBIN OUTPUT
# Compresses a cubin to about a third, as a fat binary that the driver unpacks. The packer comes with ptxas 13.0, so a
# target that is built for older drivers keeps its cubins as they are.
set -eu
ARCH='' FATBINARY=''
. "build/config/$1"
if [ -n "$FATBINARY" ]; then
  "$FATBINARY" --64 --compress-all --compress-mode=speed --create="$3" --image3="kind=elf,sm=${ARCH#sm_},file=$2"
else
  cp "$2" "$3"
fi
