// Reduce: partial sums, added in a fixed order. Waves pass theirs through LDS. Workgroups pass theirs through the
// workspace to a later launch: dies share no L2, and a counter to elect the last workgroup would need initial contents.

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

// Stores `count` fragments of a patch as the sums of slice s[slice].
.macro store_slice patch, count, record, entry, slice, gated, first_row, row_end, first_column
  scope store_slice
  load_new slices, \record, PRODUCT_SLICES, SLICES_BYTES
  sgpr slice_start
  vgprs slice_row, slice_offset
  row_of_lane slice_row, \first_row
  s_waitcnt lgkmcnt(0)
  offset_in_slice slice_offset, slices, \entry, \gated, slice_row, \first_column
  s_mul_i32 s[slice_start], s[\slice], s[FIELD(slices,SLICES_SLICE_STRIDE)]
  v_add_u32 v[slice_offset], s[slice_start], v[slice_offset]
  v_cmp_gt_u32 vcc, s[\row_end], v[slice_row]
  s_mov_b64 exec, vcc
  global_store_dwordx4 v[slice_offset], V4(\patch), S2(FIELD(slices,SLICES_DATA))
  .if \count == 2
    global_store_dwordx4 v[slice_offset], V4(\patch+4), S2(FIELD(slices,SLICES_DATA)) offset:4*FRAGMENT_ROWS
  .endif
  s_mov_b64 exec, -1
  end_scope store_slice
.endm

.macro offset_in_slice offset, slices, entry, gated, row, first_column
  scope offset_in_slice
  sgprs entry_start, patch_start
  vgpr row_start
  s_mul_i32 s[entry_start], s[\entry], s[FIELD(\slices,SLICES_ENTRY_STRIDE)]
  s_lshl_b32 s[patch_start], s[\first_column], s[\gated]
  first_column_of_lane \offset, patch_start
  v_mul_lo_u32 v[row_start], v[\row], s[FIELD(\slices,SLICES_STRIDE)]
  v_lshl_add_u32 v[\offset], v[\offset], 2, v[row_start]
  v_add_u32 v[\offset], s[entry_start], v[\offset]
  end_scope offset_in_slice
.endm

// A patch becomes the total of s[count] slices. What nobody stored, past the last row or column, repeats what is there.
.macro add_stored_slices patch, count, slices, entry, gated, first_row, row_end, first_column, column_end
  scope add_stored_slices
  sgpr last
  vgpr slice_row
  vgpr slice_offsets, 2
  row_of_lane slice_row, \first_row
  s_sub_u32 s[last], s[\row_end], 1
  v_min_u32 v[slice_row], s[last], v[slice_row]
  offset_in_slice slice_offsets, \slices, \entry, \gated, slice_row, \first_column
  s_sub_u32 s[last], s[\column_end], s[\first_column]
  s_cmp_gt_u32 s[last], FRAGMENT_ROWS
  s_cselect_b32 s[last], 1, s[\gated]
  s_mul_i32 s[last], s[last], 4 * FRAGMENT_ROWS
  v_add_u32 v[slice_offsets+1], s[last], v[slice_offsets]
  add_in_order \patch, 2, \count, read_slice, slice_offsets, \slices
  end_scope add_stored_slices
.endm

.macro read_slice term, count, offsets, slices
  .irp half, 0, 1
    global_load_dwordx4 V4(\term+4*\half), v[\offsets+\half], S2(FIELD(\slices,SLICES_DATA))
  .endr
  .irp half, 0, 1
    v_add_u32 v[\offsets+\half], s[FIELD(\slices,SLICES_SLICE_STRIDE)], v[\offsets+\half]
  .endr
.endm

// A patch becomes the total of s[terms] terms of `count` fragments. `read term, count, arguments` asks for the next.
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

// In every lane of s[waves] waves, v[value] becomes an operation over all of them. Takes a word of LDS for each wave,
// from `lds_offset` on, and waits for all waves.
.macro workgroup_total operation, value, waves, lds_offset
  scope workgroup_total
  sgpr subtotal
  vgpr word_address
  wave_total subtotal, \operation, \value
  v_mov_b32 v[\value], s[subtotal]
  v_lshlrev_b32 v[word_address], 2, s[wave]
  ds_write_b32 v[word_address], v[\value] offset:\lds_offset
  s_waitcnt lgkmcnt(0)
  s_barrier
  v_mov_b32 v[\value], 0
  v_lshlrev_b32 v[word_address], 2, v[lane]
  s_bfm_b64 exec, s[\waves], 0
  ds_read_b32 v[\value], v[word_address] offset:\lds_offset
  s_mov_b64 exec, -1
  s_waitcnt lgkmcnt(0)
  wave_total subtotal, \operation, \value
  v_mov_b32 v[\value], s[subtotal]
  end_scope workgroup_total
.endm
