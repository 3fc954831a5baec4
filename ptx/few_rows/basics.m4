m4_divert(-1)
// What every kernel of this folder uses.

m4_define(`ALL_LANES', `0xFFFFFFFF')

// ARGUMENT(register, FIELD): a 32-bit or 64-bit field of the argument block.
m4_define(`ARGUMENT', `ld.param.b32 $1, [arguments + $2];')
m4_define(`WIDE_ARGUMENT', `ld.param.b64 $1, [arguments + $2];')
m4_divert(0)m4_dnl
