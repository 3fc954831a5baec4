#!/bin/sh
# usage: pack-cubin.sh TARGET CUBIN OUTPUT
# Compresses a cubin to about a third, as a fat binary that the driver unpacks. The packer comes with ptxas 13.0. In
# this mode it writes the same bytes as 12.9's, in the LZ4 form that 12.1's writes too. Without it, a cubin stays as it is.
set -eu
ARCH='' FATBINARY=''
. "build/config/$1"
if [ -n "$FATBINARY" ]; then
  "$FATBINARY" --64 --compress-all --compress-mode=speed --create="$3" --image3="kind=elf,sm=${ARCH#sm_},file=$2"
else
  cp "$2" "$3"
fi

# The packer looks for matches in haste. lz4's best block is a sixth smaller, and takes its place under the same headers.
{ [ -n "$FATBINARY" ] && command -v lz4 >/dev/null; } || exit 0
packed=$3
field() {
  od -An -tu4 -j "$1" -N4 "$packed" | tr -d ' '
}
set_field() {
  printf '%b' "$(printf '\\0%o' $(($2 & 255)) $(($2 >> 8 & 255)) $(($2 >> 16 & 255)) $(($2 >> 24)))" |
    dd of="$packed" bs=1 seek="$1" conv=notrunc 2>/dev/null
}
entry=16 is_lz4=$((0x2000))
[ $(($(field $((entry + 40))) & is_lz4)) != 0 ] || exit 0
entry_bytes=$(field $((entry + 4)))
# In lz4's legacy format, 8 bytes stand before one block of up to 8 MiB.
lz4 -q -l -12 -c "$2" | tail -c +9 >"$packed.block"
block_bytes=$(wc -c <"$packed.block")
padded_bytes=$(((block_bytes + 7) / 8 * 8))
{ head -c $((entry + entry_bytes)) "$packed" && cat "$packed.block" && head -c $((padded_bytes - block_bytes)) /dev/zero; } >"$packed.new"
rm "$packed.block"
mv "$packed.new" "$packed"
set_field 8 $((entry_bytes + padded_bytes))
set_field $((entry + 8)) $padded_bytes
set_field $((entry + 16)) "$block_bytes"
