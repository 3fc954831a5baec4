// What the finish loads for a patch's columns and rows: biases, multipliers and addends.

// Sets v[terms], which serves every patch of these columns. Columns from s[column_end] on get the last one's.
.macro open_columns terms, record, entry, first_column, column_end
  scope open_columns
  load_new options, \record, PRODUCT_FINISH+FINISH_OPTIONS
  clear \terms, PATCH_SIZE
  clear \terms+PATCH_SIZE, PATCH_SIZE, 1.0
  s_waitcnt lgkmcnt(0)
  unless_any options, FINISH_BIASED|FINISH_MULTIPLIES_ROWS, .Lopened\@
  vgpr patch_columns, PATCH_SIZE
  list_columns patch_columns, options, \first_column, \column_end
  .irp side, 0, 1
    load_side_terms \terms+4*\side, \side, \record, \entry, patch_columns+4*\side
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

.macro load_side_terms terms, side, record, entry, columns
  scope load_side_terms
  load_new bias, \record, SIDE_AT(\side)+SIDE_BIAS, REALS_BYTES
  load_new terms_type, \record, (PRODUCT_FINISH+FINISH_BIAS_TYPES+\side)&~3
  load_new multipliers, \record, SIDE_AT(\side)+SIDE_MULTIPLIERS, REALS_BYTES
  s_waitcnt lgkmcnt(0)
  byte_field terms_type, terms_type, (FINISH_BIAS_TYPES+\side)%4
  load_vector \terms, 4, bias, terms_type, \entry, \columns
  s_mov_b32 s[terms_type], TYPE_F32
  load_vector \terms+PATCH_SIZE, 4, multipliers, terms_type, \entry, \columns
  end_scope load_side_terms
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

// Sets v[terms] for each of `count` patches, one below the other. Rows from s[row_end] on get the last one's.
.macro open_rows terms, count, record, entry, first_row, row_end, first_column, column_end
  scope open_rows
  load_new options, \record, PRODUCT_FINISH+FINISH_OPTIONS
  sgpr last_row
  vgpr patch_rows, \count
  clear \terms, ROW_TERMS_SIZE*\count, 1.0
  s_waitcnt lgkmcnt(0)
  unless_any options, FINISH_ADDS|FINISH_MULTIPLIES_ROWS, .Lopened\@
  s_sub_u32 s[last_row], s[\row_end], 1
  each \count, list_row, patch_rows, \first_row, last_row
  unless_any options, FINISH_ADDS, .Lno_addend\@
  load_addends \terms, \count, \record, \entry, options, patch_rows, \first_column, \column_end
.Lno_addend\@:
  load_row_multipliers \terms+PATCH_SIZE, \count, \record, \entry, patch_rows
.Lopened\@:
  end_scope open_rows
.endm

.macro list_row index, list, first_row, last_row
  row_of_lane \list+\index, \first_row
  v_add_u32 v[\list+\index], FRAGMENT_ROWS * \index, v[\list+\index]
  v_min_u32 v[\list+\index], s[\last_row], v[\list+\index]
.endm

.macro load_addends terms, count, record, entry, options, rows, first_column, column_end
  scope load_addends
  load_new addend, \record, PRODUCT_FINISH+FINISH_ADDEND, REALS_BYTES
  sgpr addend_type
  vgpr patch_columns, PATCH_SIZE
  list_columns patch_columns, \options, \first_column, \column_end
  type_of_c addend_type, \options
  s_waitcnt lgkmcnt(0)
  move_pointer FIELD(addend,REALS_DATA), \entry, FIELD(addend,REALS_ENTRY_STRIDE)
  each \count, ask_for_addends, \terms, addend, addend_type, \rows, patch_columns
  s_waitcnt vmcnt(0)
  each \count, widen_addends, \terms, addend_type
  end_scope load_addends
.endm

.macro ask_for_addends patch, terms, reals, type, rows, columns
  scope ask_for_addends
  sgpr value_bytes
  vgpr row_address, 2
  vgpr value_address, 2
  value_size value_bytes, \type
  index_pointer row_address, FIELD(\reals,REALS_DATA), \rows+\patch, FIELD(\reals,REALS_STRIDE)
  .irp index, UPTO_8
    v_mad_u64_u32 V2(value_address), vcc, v[\columns+\index], s[value_bytes], V2(row_address)
    load_value \terms+ROW_TERMS_SIZE*\patch+\index, value_address, \type
  .endr
  end_scope ask_for_addends
.endm

.macro widen_addends patch, terms, type
  widen_values \terms+ROW_TERMS_SIZE*\patch, PATCH_SIZE, \type
.endm

// a's multipliers go by its own rows, which v[rows] become.
.macro load_row_multipliers multipliers, count, record, entry, rows
  scope load_row_multipliers
  load_new a_multipliers, \record, PRODUCT_FINISH+FINISH_A_MULTIPLIERS, REALS_BYTES
  load_new source_index, \record, PRODUCT_FINISH+FINISH_ROW_INDEX, 8
  load_new source_count, \record, PRODUCT_FINISH+FINISH_A_ROWS
  sgpr with_source, 2*\count
  s_waitcnt lgkmcnt(0)
  s_cmp_eq_u64 S2(FIELD(a_multipliers,REALS_DATA)), 0
  s_cbranch_scc1 .Lnone\@
  each \count, all_lanes, with_source
  gather_rows \rows, with_source, \count, source_index, source_count
  move_pointer FIELD(a_multipliers,REALS_DATA), \entry, FIELD(a_multipliers,REALS_ENTRY_STRIDE)
  each \count, ask_for_row_multiplier, \multipliers, a_multipliers, \rows, with_source
  s_mov_b64 exec, -1
  s_waitcnt vmcnt(0)
.Lnone\@:
  end_scope load_row_multipliers
.endm

.macro all_lanes index, masks
  s_mov_b64 S2(\masks+2*\index), -1
.endm

.macro ask_for_row_multiplier patch, multipliers, reals, rows, live
  scope ask_for_row_multiplier
  vgpr multiplier_address, 2
  s_mov_b64 exec, S2(\live+2*\patch)
  index_pointer multiplier_address, FIELD(\reals,REALS_DATA), \rows+\patch, FIELD(\reals,REALS_STRIDE)
  global_load_dword v[\multipliers+ROW_TERMS_SIZE*\patch], V2(multiplier_address), off
  end_scope ask_for_row_multiplier
.endm
