// Where codes and scales lie. `view` names the scalar registers that hold a VIEW.

// Moves a view to a batch entry or an expert.
.macro select_entry view, index
  move_pointer FIELD(\view,VIEW_DATA), \index, FIELD(\view,VIEW_ENTRY_STRIDE)
  move_pointer FIELD(\view,VIEW_SCALES), \index, FIELD(\view,VIEW_SCALE_ENTRY_STRIDE)
.endm

// The distance between a row's units of `unit_bytes`. AITER interleaves 16 rows in units of 16 bytes. Leaves SCC set
// for that layout.
.macro unit_distance distance, layout, unit_bytes
  s_cmp_eq_u32 s[\layout], LAYOUT_AITER
  s_cselect_b32 s[\distance], 256, \unit_bytes
.endm

.macro data_address address, view, row, unit, unit_bytes
  scope data_address
  sgprs unit_stride, interleave
  vgprs outer_row, inner_row
  byte_field unit_stride, \view, VIEW_DATA_LAYOUT
  unit_distance unit_stride, unit_stride, \unit_bytes
  s_cselect_b32 s[interleave], 15, 0
  v_and_b32 v[inner_row], s[interleave], v[\row]
  v_sub_u32 v[outer_row], v[\row], v[inner_row]
  index_pointer \address, FIELD(\view,VIEW_DATA), outer_row, FIELD(\view,VIEW_PITCH)
  v_mad_u64_u32 V2(\address), vcc, v[\unit], s[unit_stride], V2(\address)
  v_mad_u64_u32 V2(\address), vcc, v[inner_row], 16, V2(\address)
  end_scope data_address
.endm

.macro scale_address address, view, row, block
  scope scale_address
  sgprs scale_layout, patch_bytes
  vgprs outer_row, patch, within, part
  byte_field scale_layout, \view, VIEW_SCALE_LAYOUT
  s_cmp_eq_u32 s[scale_layout], LAYOUT_LINEAR
  s_cbranch_scc0 .Lpatches\@
  index_pointer \address, FIELD(\view,VIEW_SCALES), \row, FIELD(\view,VIEW_SCALE_PITCH)
  v_mad_u64_u32 V2(\address), vcc, v[\block], 1, V2(\address)
  s_branch .Laddressed\@

.Lpatches\@:
  v_and_b32 v[within], 3, v[\block]
  s_cmp_eq_u32 s[scale_layout], LAYOUT_AITER
  s_cbranch_scc1 .Laiter\@
  // Patches of 128 rows by 4 blocks.
  s_movk_i32 s[patch_bytes], 512
  v_and_b32 v[outer_row], ~127, v[\row]
  v_lshrrev_b32 v[patch], 2, v[\block]
  add_bits within, part, \row, 0, 5, 4
  add_bits within, part, \row, 5, 2, 2
  s_branch .Lpatch_known\@
.Laiter\@:
  // Patches of 32 rows by 8 blocks.
  s_movk_i32 s[patch_bytes], 256
  v_and_b32 v[outer_row], ~31, v[\row]
  v_lshrrev_b32 v[patch], 3, v[\block]
  v_lshlrev_b32 v[within], 6, v[within]
  add_bits within, part, \row, 0, 4, 2
  add_bits within, part, \block, 2, 1, 1
  add_bits within, part, \row, 4, 1, 0
.Lpatch_known\@:
  index_pointer \address, FIELD(\view,VIEW_SCALES), outer_row, FIELD(\view,VIEW_SCALE_PITCH)
  v_mad_u64_u32 V2(\address), vcc, v[patch], s[patch_bytes], V2(\address)
  v_mad_u64_u32 V2(\address), vcc, v[within], 1, V2(\address)
.Laddressed\@:
  end_scope scale_address
.endm

// Adds `width` bits of `source`, from bit `from` on, at bit `to` of `total`.
.macro add_bits total, spare, source, from, width, to
  v_bfe_u32 v[\spare], v[\source], \from, \width
  v_lshl_add_u32 v[\total], v[\spare], \to, v[\total]
.endm

// How far a row's scales move from an even step of STEP_K columns to the next one, and to the next even one.
.macro scale_distances one_step, two_steps, layout, blocks_per_step
  s_cmp_eq_u32 s[\layout], LAYOUT_TILED
  s_cselect_b32 s[\one_step], 128 * \blocks_per_step, \blocks_per_step
  s_cmp_eq_u32 s[\layout], LAYOUT_AITER
  s_mul_i32 s[\two_steps], s[\one_step], 2
  s_cselect_b32 s[\one_step], 2, s[\one_step]
  s_cselect_b32 s[\two_steps], 256, s[\two_steps]
.endm
