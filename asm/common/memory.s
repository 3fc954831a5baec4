// Global memory in words of four bytes. A wide access needs an address that is a multiple of four; any other goes
// byte by byte. These work on the active lanes.

.macro load_words first, count, address, offset
  .if \count == 2
    global_load_dwordx2 V2(\first), V2(\address), off offset:\offset
  .else
    each \count/4, load_four_words, \first, \address, \offset
  .endif
.endm

.macro load_four_words index, first, address, offset
  global_load_dwordx4 V4(\first+4*\index), V2(\address), off offset:\offset+16*\index
.endm

// Waits for these loads, and so for all earlier ones.
.macro load_words_bytewise first, count, address, offset
  each \count/2, load_eight_bytes, \first, \address, \offset
.endm

.macro load_eight_bytes index, first, address, offset
  scope load_bytes
  vgpr bytes, 8
  .irp byte, UPTO_8
    global_load_ubyte v[bytes+\byte], V2(\address), off offset:\offset+8*\index+\byte
  .endr
  s_waitcnt vmcnt(0)
  .irp byte, 0, 2, 4, 6
    v_lshl_or_b32 v[bytes+\byte], v[bytes+\byte+1], 8, v[bytes+\byte]
  .endr
  v_lshl_or_b32 v[\first+2*\index], v[bytes+2], 16, v[bytes]
  v_lshl_or_b32 v[\first+2*\index+1], v[bytes+6], 16, v[bytes+4]
  end_scope load_bytes
.endm

// Loads words from addresses that are multiples of s[alignment]. They may not have landed yet.
.macro read_words first, count, address, alignment
  s_cmp_lt_u32 s[\alignment], 4
  s_cbranch_scc0 .Laligned\@
  load_words_bytewise \first, \count, \address, 0
  s_branch .Lread\@
.Laligned\@:
  load_words \first, \count, \address, 0
.Lread\@:
.endm

.macro write_words first, count, address, alignment
  s_cmp_lt_u32 s[\alignment], 4
  s_cbranch_scc0 .Laligned\@
  each \count, store_word_bytewise, \first, \address
  s_branch .Lwritten\@
.Laligned\@:
  store_words \first, \count, \address, 0
.Lwritten\@:
.endm

.macro store_words first, count, address, offset
  .if \count == 2
    global_store_dwordx2 V2(\address), V2(\first), off offset:\offset
  .else
    global_store_dwordx4 V2(\address), V4(\first), off offset:\offset
  .endif
.endm

.macro store_word_bytewise index, first, address
  scope store_bytes
  vgpr shifted
  v_lshrrev_b32 v[shifted], 8, v[\first+\index]
  global_store_byte V2(\address), v[\first+\index], off offset:4*\index
  global_store_byte V2(\address), v[shifted], off offset:4*\index+1
  global_store_byte_d16_hi V2(\address), v[\first+\index], off offset:4*\index+2
  global_store_byte_d16_hi V2(\address), v[shifted], off offset:4*\index+3
  end_scope store_bytes
.endm

// One value of type s[type], not yet widened or waited for.
.macro load_value value, address, type
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cbranch_scc1 .Lwide\@
  global_load_ushort v[\value], V2(\address), off
  s_branch .Lloaded\@
.Lwide\@:
  global_load_dword v[\value], V2(\address), off
.Lloaded\@:
.endm

// The bytes in a value of type s[type].
.macro value_size bytes, type
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cselect_b32 s[\bytes], 4, 2
.endm

#define LOADED_FACTOR(global) FIELD(global,GLOBAL_ENTRY_STRIDE)

// A GLOBAL that lies in scalar registers becomes two factors: its VALUE, and LOADED_FACTOR, which is the float that
// it points at, or 1. That is a scalar load, and not waited for.
.macro load_global global, entry
  scope load_global
  sgpr global_offset
  s_mul_i32 s[global_offset], s[\entry], s[FIELD(\global,GLOBAL_ENTRY_STRIDE)]
  s_mov_b32 s[LOADED_FACTOR(\global)], 1.0
  s_cmp_eq_u64 S2(FIELD(\global,GLOBAL_AT)), 0
  s_cbranch_scc1 .Lno_pointer\@
  s_load_dword s[LOADED_FACTOR(\global)], S2(FIELD(\global,GLOBAL_AT)), s[global_offset]
.Lno_pointer\@:
  end_scope load_global
.endm

// Waits for load_global, and multiplies the two factors.
.macro form_global value, global
  s_waitcnt lgkmcnt(0)
  v_mov_b32 v[\value], s[FIELD(\global,GLOBAL_VALUE)]
  v_mul_f32 v[\value], s[LOADED_FACTOR(\global)], v[\value]
.endm
