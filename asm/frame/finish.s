// Finish: from float32 sums to c. Multipliers, bias, activation, addend and one rounding.
//
// It works on a patch: two fragments of sums, for 16 rows. In each a lane has row lane % 16, and four columns from
// 4 * (lane / 16) on. The second fragment is b2's sums for the same columns if there is a gate, and else the next 16.
// `record` is the address of a PRODUCT, from which each macro loads what it needs.

#define PATCH_SIZE 8

// A product of multipliers is kept as a fraction and an exponent, so that it can lie outside float32's range.
#define GLOBALS_SIZE 4
#define FRACTION_OF(globals, side) ((globals)+2*(side))

// Terms (terms.s). By column: a bias for each of a lane's values, and then a multiplier for each.
#define COLUMN_TERMS_SIZE (2*PATCH_SIZE)
// By row: an addend for each, and then the multiplier of the lane's row.
#define ROW_TERMS_SIZE (PATCH_SIZE+2)

#define SIDE_AT(side) (PRODUCT_FINISH+FINISH_SIDES+SIDE_BYTES*(side))

// 1 or 0, from FINISH_OPTIONS.
.macro is_gated gated, options
  s_and_b32 s[\gated], s[\options], FINISH_GATED
  s_cselect_b32 s[\gated], 1, 0
.endm

// c's type, from FINISH_OPTIONS.
.macro type_of_c type, options
  s_and_b32 s[\type], s[\options], FINISH_F16
  s_cselect_b32 s[\type], TYPE_F16, TYPE_BF16
  s_and_b32 vcc_lo, s[\options], FINISH_F32
  s_cselect_b32 s[\type], TYPE_F32, s[\type]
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

// All of the finish, for a patch that shares its rows and columns with no other of the wave's.
.macro finish_lone_patch patch, globals, record, entry, first_row, row_end, first_column, column_end
  scope finish_lone_patch
  vgpr column_terms, COLUMN_TERMS_SIZE
  vgpr row_terms, ROW_TERMS_SIZE
  open_columns column_terms, \record, \entry, \first_column, \column_end
  open_rows row_terms, 1, \record, \entry, \first_row, \row_end, \first_column, \column_end
  finish_patch \patch, \globals, column_terms, row_terms, \record, \entry, \first_row, \row_end, \
      \first_column, \column_end
  end_scope finish_lone_patch
.endm

// Stores a patch, whose first row and column lie inside c, and spoils it.
.macro finish_patch patch, globals, by_column, by_row, record, entry, first_row, row_end, first_column, column_end
  scope finish_patch
  load_new options, \record, PRODUCT_FINISH+FINISH_OPTIONS
  load_new reals_c, \record, PRODUCT_FINISH+FINISH_C, REALS_BYTES
  sgpr stored_rows, 2
  sgprs stored_columns, c_type
  vgpr c_row
  row_of_lane c_row, \first_row
  v_cmp_gt_u32 S2(stored_rows), s[\row_end], v[c_row]
  s_sub_u32 s[stored_columns], s[\column_end], s[\first_column]
  s_waitcnt lgkmcnt(0)
  unless_any options, FINISH_MULTIPLIES_ROWS, .Lone_multiplier\@
  each 2, scale_by_rows_and_columns, \patch, \globals, \by_column, \by_row+PATCH_SIZE
  s_branch .Lscaled\@
.Lone_multiplier\@:
  .irp side, 0, 1
    scale_and_shift \patch+4*\side, 4, FRACTION_OF(\globals,\side), \by_column+4*\side
  .endr
.Lscaled\@:
  unless_any options, FINISH_GATED|FINISH_SHAPED, .Lactivated\@
  activate_patch \patch, \record, options
  unless_any options, FINISH_GATED, .Lactivated\@
  s_min_u32 s[stored_columns], s[stored_columns], FRAGMENT_ROWS
.Lactivated\@:
  unless_any options, FINISH_ADDS, .Ladded\@
  each PATCH_SIZE, add_value_to, \patch, \by_row
.Ladded\@:
  type_of_c c_type, options
  store_patch \patch, reals_c, c_type, \entry, c_row, stored_rows, \first_column, stored_columns
  end_scope finish_patch
.endm

.macro scale_by_rows_and_columns side, patch, globals, by_column, row_multiplier
  scope scale_by_rows_and_columns
  vgpr row_parts, 2
  vgpr value_parts, 2
  split_float row_parts, v[\row_multiplier]
  multiply_parts row_parts, row_parts, FRACTION_OF(\globals,\side)
  .irp index, UPTO_4
    split_float value_parts, v[\by_column+PATCH_SIZE+4*\side+\index]
    multiply_parts value_parts, value_parts, row_parts
    scale_and_shift \patch+4*\side+\index, 1, value_parts, \by_column+4*\side+\index
  .endr
  end_scope scale_by_rows_and_columns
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
