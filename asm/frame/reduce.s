// Reduce: partial sums, added in a fixed order.

#define TERMS_IN_FLIGHT 4

// Puts each wave's `fragments` of sums in LDS, as [wave][fragment][lane] with 16 bytes each, and waits for all waves.
.macro share_sums sums, fragments
  scope share_sums
  sgpr share_start
  vgpr share_address
  s_mul_i32 s[share_start], s[wave], FRAGMENT_BYTES * \fragments
  v_lshl_add_u32 v[share_address], v[lane], 4, s[share_start]
  each \fragments, share_fragment, \sums, share_address
  s_waitcnt lgkmcnt(0)
  s_barrier
  end_scope share_sums
.endm

.macro share_fragment fragment, sums, address
  ds_write_b128 v[\address], V4(\sums+4*\fragment) offset:FRAGMENT_BYTES*\fragment
.endm

// A patch becomes the total over s[waves] waves of `count` shared fragments, from number s[first] on.
.macro add_shared_sums patch, count, first, fragments, waves
  scope add_shared_sums
  sgpr share_start
  vgpr share_address
  s_mul_i32 s[share_start], s[\first], FRAGMENT_BYTES
  v_lshl_add_u32 v[share_address], v[lane], 4, s[share_start]
  add_in_order \patch, \count, \waves, read_share, share_address, FRAGMENT_BYTES*\fragments
  end_scope add_shared_sums
.endm

.macro read_share term, count, address, stride
  ds_read_b128 V4(\term), v[\address]
  .if \count == 2
    ds_read_b128 V4(\term+4), v[\address] offset:FRAGMENT_BYTES
  .endif
  v_add_u32 v[\address], \stride, v[\address]
.endm

// A patch becomes the total of s[terms] terms of `count` fragments, which `read term, count, arguments` asks for in turn.
.macro add_in_order patch, count, terms, read, arguments:vararg
  scope add_in_order
  sgpr terms_left
  vgpr in_flight, 4*\count*TERMS_IN_FLIGHT
  clear \patch, PATCH_SIZE
  s_mov_b32 s[terms_left], s[\terms]
.Lmore\@:
  each TERMS_IN_FLIGHT, read_term, terms_left, .Lasked\@, in_flight, \count, \read, \arguments
.Lasked\@:
  s_waitcnt vmcnt(0) lgkmcnt(0)
  each TERMS_IN_FLIGHT, add_term_to, \patch, terms_left, .Ladded\@, in_flight, \count
  s_branch .Lmore\@
.Ladded\@:
  end_scope add_in_order
.endm

.macro read_term turn, terms_left, no_more, in_flight, count, read, arguments:vararg
  s_cmp_gt_u32 s[\terms_left], \turn
  s_cbranch_scc0 \no_more
  \read \in_flight+4*\count*\turn, \count, \arguments
.endm

.macro add_term_to turn, patch, terms_left, no_more, in_flight, count
  each 4*\count, add_value_to, \patch, \in_flight+4*\count*\turn
  s_add_u32 s[\terms_left], s[\terms_left], -1
  s_cmp_eq_u32 s[\terms_left], 0
  s_cbranch_scc1 \no_more
.endm

.macro add_value_to index, total, term
  v_add_f32 v[\total+\index], v[\total+\index], v[\term+\index]
.endm
