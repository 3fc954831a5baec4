// The end of the finish: rounds a patch, and stores it up to the edges.

// The address of a lane's first value in a matrix of type s[type]. Moves `reals` to the entry.
.macro patch_address address, reals, type, entry, row, first_column
  scope patch_address
  sgpr value_bytes
  vgpr lane_column
  move_pointer FIELD(\reals,REALS_DATA), \entry, FIELD(\reals,REALS_ENTRY_STRIDE)
  index_pointer \address, FIELD(\reals,REALS_DATA), \row, FIELD(\reals,REALS_STRIDE)
  first_column_of_lane lane_column, \first_column
  value_size value_bytes, \type
  v_mad_u64_u32 V2(\address), vcc, v[lane_column], s[value_bytes], V2(\address)
  end_scope patch_address
.endm

// Rounds and stores s[count] columns, at most, of the lanes in s[rows].
.macro store_patch patch, reals, type, entry, row, rows, first_column, count
  scope store_patch
  sgpr misaligned
  vgpr c_address, 2
  patch_address c_address, \reals, \type, \entry, \row, \first_column
  s_or_b32 s[misaligned], s[FIELD(\reals,REALS_DATA)], s[FIELD(\reals,REALS_STRIDE)]
  s_and_b32 s[misaligned], s[misaligned], 3
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cbranch_scc0 .Lnarrow\@
  each 2, store_fragment, \patch, 4, c_address, \rows, \count, misaligned, .Lstored\@
  s_branch .Lstored\@
.Lnarrow\@:
  narrow_pairs \patch, \patch, PATCH_SIZE/2, \type
  each 2, store_fragment, \patch, 2, c_address, \rows, \count, misaligned, .Lstored\@
.Lstored\@:
  s_mov_b64 exec, -1
  s_nop 0
  end_scope store_patch
.endm

// A lane's four values go in one store, or one by one at an edge or an odd address. They take `bytes` words.
.macro store_fragment fragment, patch, bytes, address, rows, count, misaligned, no_more
  s_cmp_gt_u32 s[\count], FRAGMENT_ROWS * \fragment
  s_cbranch_scc0 \no_more
  s_mov_b64 exec, S2(\rows)
  s_cmp_ge_u32 s[\count], FRAGMENT_ROWS * (\fragment + 1)
  s_cselect_b32 vcc_lo, s[\misaligned], 1
  s_cmp_eq_u32 vcc_lo, 0
  s_cbranch_scc0 .Lone_by_one\@
  store_words \patch+\bytes*\fragment, \bytes, \address, FRAGMENT_ROWS*\bytes*\fragment
  s_branch .Lfragment_stored\@
.Lone_by_one\@:
  each 4, store_value, \fragment, \patch, \bytes, \address, \count
.Lfragment_stored\@:
.endm

// Narrows the active lanes to those whose value number `value` in a fragment lies within the first s[count] columns.
.macro only_columns value, fragment, count
  scope only_columns
  vgpr value_column
  v_lshrrev_b32 v[value_column], 4, v[lane]
  v_lshl_add_u32 v[value_column], v[value_column], 2, FRAGMENT_ROWS * \fragment + \value
  v_cmp_gt_u32 vcc, s[\count], v[value_column]
  s_mov_b64 exec, vcc
  end_scope only_columns
.endm

.macro store_value value, fragment, patch, bytes, address, count
  .set value_offset, \bytes * (FRAGMENT_ROWS * \fragment + \value)
  only_columns \value, \fragment, \count
  .if \bytes == 4
    global_store_dword V2(\address), v[\patch+4*\fragment+\value], off offset:value_offset
  .elseif \value % 2
    global_store_short_d16_hi V2(\address), v[\patch+2*\fragment+\value/2], off offset:value_offset
  .else
    global_store_short V2(\address), v[\patch+2*\fragment+\value/2], off offset:value_offset
  .endif
.endm
