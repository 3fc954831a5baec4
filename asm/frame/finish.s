// Finish: from float32 sums to c. Global scales, bias, gate, one rounding, and stores that stop at the edges.
//
// It works on a patch: two fragments of sums, for 16 rows. In each a lane has row lane % 16, and four columns from
// 4 * (lane / 16) on. The second fragment is b2's sums for the same columns if there is a gate, and else the next 16.
// `record` is the address of a PRODUCT, from which each macro loads what it needs.

#define PATCH_SIZE 8

// A product of multipliers is kept as a fraction and an exponent, so that it can lie outside float32's range.
#define GLOBALS_SIZE 4
#define FRACTION_OF(globals, side) ((globals)+2*(side))

#define COLUMN_TERMS_SIZE PATCH_SIZE
#define SIDE_AT(side) (PRODUCT_FINISH+FINISH_SIDES+SIDE_BYTES*(side))

// 1 or 0, from FINISH_OPTIONS.
.macro is_gated gated, options
  s_and_b32 s[\gated], s[\options], FINISH_GATED
  s_cselect_b32 s[\gated], 1, 0
.endm

// Sets v[globals] for an entry. Called once the first fetches are under way, so that its waits overlap theirs.
.macro open_finish globals, record, entry
  scope open_finish
  load_new a_global, \record, PRODUCT_FINISH+FINISH_A_GLOBAL, GLOBAL_BYTES
  .irp side, 0, 1
    load_new b_global_\side, \record, SIDE_AT(\side)+SIDE_GLOBAL, GLOBAL_BYTES
  .endr
  s_waitcnt lgkmcnt(0)
  .irp global, a_global, b_global_0, b_global_1
    load_global \global, \entry
  .endr
  s_waitcnt lgkmcnt(0)
  .irp side, 0, 1
    split_global FRACTION_OF(\globals,\side), b_global_\side
  .endr
  vgpr a_parts, 2
  split_global a_parts, a_global
  .irp side, 0, 1
    multiply_parts FRACTION_OF(\globals,\side), FRACTION_OF(\globals,\side), a_parts
  .endr
  end_scope open_finish
.endm

.macro split_global parts, global
  scope split_global
  vgpr loaded_parts, 2
  split_float \parts, s[FIELD(\global,GLOBAL_VALUE)]
  split_float loaded_parts, s[LOADED_FACTOR(\global)]
  multiply_parts \parts, \parts, loaded_parts
  end_scope split_global
.endm

.macro split_float parts, value
  v_frexp_exp_i32_f32 v[\parts+1], \value
  v_frexp_mant_f32 v[\parts], \value
.endm

.macro multiply_parts product, left, right
  v_mul_f32 v[\product], v[\left], v[\right]
  v_add_u32 v[\product+1], v[\left+1], v[\right+1]
.endm

// Sets v[terms], which serves every patch of these columns. Columns from s[column_end] on get the last one's.
.macro open_columns terms, record, entry, first_column, column_end
  scope open_columns
  load_new options, \record, PRODUCT_FINISH+FINISH_OPTIONS
  clear \terms, PATCH_SIZE
  s_waitcnt lgkmcnt(0)
  unless_any options, FINISH_BIASED, .Lopened\@
  vgpr patch_columns, PATCH_SIZE
  list_columns patch_columns, options, \first_column, \column_end
  .irp side, 0, 1
    load_biases \terms+4*\side, \side, \record, \entry, patch_columns+4*\side
  .endr
.Lopened\@:
  end_scope open_columns
.endm

// The column of each of a lane's values in a patch.
.macro list_columns list, options, first_column, column_end
  scope list_columns
  sgprs last_column, second_start
  s_sub_u32 s[last_column], s[\column_end], 1
  s_and_b32 s[second_start], s[\options], FINISH_GATED
  s_cselect_b32 s[second_start], 0, FRAGMENT_ROWS
  first_column_of_lane \list, \first_column
  v_add_u32 v[\list+4], s[second_start], v[\list]
  .irp index, 3, 2, 1, 0, 7, 6, 5, 4
    v_add_u32 v[\list+\index], \index % 4, v[\list+\index/4*4]
    v_min_u32 v[\list+\index], s[last_column], v[\list+\index]
  .endr
  end_scope list_columns
.endm

.macro row_of_lane row, first_row
  v_and_b32 v[\row], 15, v[lane]
  v_add_u32 v[\row], s[\first_row], v[\row]
.endm

.macro first_column_of_lane column, first_column
  v_lshrrev_b32 v[\column], 4, v[lane]
  v_lshl_add_u32 v[\column], v[\column], 2, s[\first_column]
.endm

.macro load_biases biases, side, record, entry, columns
  scope load_biases
  load_new bias, \record, SIDE_AT(\side)+SIDE_BIAS, REALS_BYTES
  load_new bias_type, \record, (PRODUCT_FINISH+FINISH_BIAS_TYPES+\side)&~3
  s_waitcnt lgkmcnt(0)
  byte_field bias_type, bias_type, (FINISH_BIAS_TYPES+\side)%4
  load_vector \biases, 4, bias, bias_type, \entry, \columns
  end_scope load_biases
.endm

// The float32 values at `count` registers of indices in a REALS of type s[type]. Does nothing if its data is null.
.macro load_vector values, count, reals, type, entry, indices
  s_cmp_eq_u64 S2(FIELD(\reals,REALS_DATA)), 0
  s_cbranch_scc1 .Lnone\@
  move_pointer FIELD(\reals,REALS_DATA), \entry, FIELD(\reals,REALS_ENTRY_STRIDE)
  each \count, load_element, \values, \reals, \type, \indices
  s_waitcnt vmcnt(0)
  widen_values \values, \count, \type
.Lnone\@:
.endm

.macro load_element index, values, reals, type, indices
  scope load_element
  vgpr element_address, 2
  index_pointer element_address, FIELD(\reals,REALS_DATA), \indices+\index, FIELD(\reals,REALS_STRIDE)
  load_value \values+\index, element_address, \type
  end_scope load_element
.endm

// Stores a patch, whose first row and column lie inside c, and spoils it.
.macro finish_patch patch, globals, terms, record, entry, first_row, row_end, first_column, column_end
  scope finish_patch
  load_new options, \record, PRODUCT_FINISH+FINISH_OPTIONS
  load_new reals_c, \record, PRODUCT_FINISH+FINISH_C, REALS_BYTES
  sgpr stored_rows, 2
  sgprs stored_columns, c_type
  vgpr c_row
  row_of_lane c_row, \first_row
  v_cmp_gt_u32 S2(stored_rows), s[\row_end], v[c_row]
  s_sub_u32 s[stored_columns], s[\column_end], s[\first_column]
  .irp side, 0, 1
    scale_and_shift \patch+4*\side, 4, FRACTION_OF(\globals,\side), \terms+4*\side
  .endr
  s_waitcnt lgkmcnt(0)
  unless_any options, FINISH_GATED, .Lactivated\@
  activate_patch \patch, \record
  s_min_u32 s[stored_columns], s[stored_columns], FRAGMENT_ROWS
.Lactivated\@:
  s_and_b32 s[c_type], s[options], FINISH_F16
  s_cselect_b32 s[c_type], TYPE_F16, TYPE_BF16
  s_and_b32 s[options], s[options], FINISH_F32
  s_cselect_b32 s[c_type], TYPE_F32, s[c_type]
  store_patch \patch, reals_c, c_type, \entry, c_row, stored_rows, \first_column, stored_columns
  end_scope finish_patch
.endm

// Values become value * parts + bias. What a normal float32 cannot hold of the exponent goes into the value first.
.macro scale_and_shift values, count, parts, biases
  scope scale_and_shift
  vgprs multiplier, spill
  v_min_i32 v[multiplier], 120, v[\parts+1]
  v_max_i32 v[multiplier], -120, v[multiplier]
  v_sub_u32 v[spill], v[\parts+1], v[multiplier]
  v_ldexp_f32 v[multiplier], v[\parts], v[multiplier]
  each \count, scale_value, \values, spill, multiplier, \biases
  end_scope scale_and_shift
.endm

.macro scale_value index, values, spill, multiplier, biases
  v_ldexp_f32 v[\values+\index], v[\values+\index], v[\spill]
  v_fma_f32 v[\values+\index], v[\values+\index], v[\multiplier], v[\biases+\index]
.endm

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
