// fp4_moe_route: a stable counting sort in one launch, with no workspace and no atomics.
//
// Tiling   Workgroup e places the choices of expert e, and workgroup `experts` the dropped ones. Each reads all the
//          choices, a contiguous share for each wave, first to count and then to place.
// LDS      For each wave two words: its choices of lower experts, and of this one.
// Waits    One barrier, between the two passes.

#define ROUTE(offset) FIELD(route,offset)
#define ROUTE_UNROLL 4

.macro route_kernel name
  begin_kernel \name
  .set own_expert, group_x
  load_new route, kernarg, 0, ROUTE_BYTES
  sgprs share_start, share_end, cursor, lower_count, own_count, next_row, matches
  vgpr choice, ROUTE_UNROLL
  vgpr choice_index, ROUTE_UNROLL
  vgpr place, 2
  s_waitcnt lgkmcnt(0)
  s_mul_i32 s[share_start], s[wave], s[ROUTE(ROUTE_SHARE)]
  s_add_u32 s[share_end], s[share_start], s[ROUTE(ROUTE_SHARE)]
  s_min_u32 s[share_end], s[share_end], s[ROUTE(ROUTE_COUNT)]

  s_mov_b32 s[lower_count], 0
  s_mov_b32 s[own_count], 0
  visit_choices count_choices
  find_first_row
  s_cmp_eq_u32 s[own_count], 0
  s_cbranch_scc1 .Lplaced\@
  visit_choices place_choices
.Lplaced\@:
  end_kernel \name, ROUTE_THREADS, 8*ROUTE_MAX_WAVES, ROUTE_BYTES
.endm

// Calls `visit` for each 64 of the wave's choices, in order, with the lanes past its share inactive.
.macro visit_choices visit
  s_mov_b32 s[cursor], s[share_start]
.Lmore\@:
  s_cmp_lt_u32 s[cursor], s[share_end]
  s_cbranch_scc0 .Lvisited\@
  each ROUTE_UNROLL, load_choices
  s_waitcnt vmcnt(0)
  each ROUTE_UNROLL, visit_loaded, \visit
  s_branch .Lmore\@
.Lvisited\@:
.endm

.macro load_choices part
  v_add_u32 v[choice_index+\part], s[cursor], v[lane]
  s_add_u32 s[cursor], s[cursor], WAVE_LANES
  only_share \part
  v_mad_u64_u32 V2(place), vcc, v[choice_index+\part], 4, S2(ROUTE(ROUTE_CHOICES))
  global_load_dword v[choice+\part], V2(place), off
  s_mov_b64 exec, -1
.endm

.macro only_share part
  v_cmp_gt_u32 vcc, s[share_end], v[choice_index+\part]
  s_mov_b64 exec, vcc
.endm

.macro visit_loaded part, visit
  only_share \part
  v_min_u32 v[choice+\part], s[ROUTE(ROUTE_EXPERTS)], v[choice+\part]
  \visit \part
  s_mov_b64 exec, -1
.endm

.macro count_choices part
  v_cmp_gt_u32 vcc, s[own_expert], v[choice+\part]
  s_bcnt1_i32_b64 s[matches], vcc
  s_add_u32 s[lower_count], s[lower_count], s[matches]
  v_cmp_eq_u32 vcc, s[own_expert], v[choice+\part]
  s_bcnt1_i32_b64 s[matches], vcc
  s_add_u32 s[own_count], s[own_count], s[matches]
.endm

// Sets s[next_row] to the row of this wave's first choice. That of wave 0 is the expert's offset.
.macro find_first_row
  scope find_first_row
  vgpr counts, 2
  vgpr count_address
  v_mov_b32 v[counts], s[lower_count]
  v_mov_b32 v[counts+1], s[own_count]
  v_lshlrev_b32 v[count_address], 3, s[wave]
  s_mov_b64 exec, 1
  ds_write_b64 v[count_address], V2(counts)
  s_mov_b64 exec, -1
  s_waitcnt lgkmcnt(0)
  s_barrier
  clear counts, 2
  v_lshlrev_b32 v[count_address], 3, v[lane]
  s_bfm_b64 exec, s[ROUTE(ROUTE_WAVES)], 0
  ds_read_b64 V2(counts), v[count_address]
  s_waitcnt lgkmcnt(0)
  s_bfm_b64 exec, s[wave], 0
  v_add_u32 v[counts], v[counts], v[counts+1]
  s_mov_b64 exec, -1
  scan v_add_u32, counts
  s_cmp_eq_u32 s[wave], 0
  v_readlane_b32 s[next_row], v[counts], WAVE_LANES - 1
  s_cbranch_scc0 .Lnot_first\@
  v_lshlrev_b32 v[count_address], 2, s[own_expert]
  v_mov_b32 v[counts], s[next_row]
  s_mov_b64 exec, 1
  global_store_dword v[count_address], v[counts], S2(ROUTE(ROUTE_OFFSETS))
  s_mov_b64 exec, -1
.Lnot_first\@:
  end_scope find_first_row
.endm

.macro place_choices part
  scope place_choices
  sgpr dropped
  vgprs own_row, token, left_over
  v_cmp_eq_u32 vcc, s[own_expert], v[choice+\part]
  s_cbranch_vccz .Lnone\@
  s_mov_b64 exec, vcc
  s_bcnt1_i32_b64 s[matches], exec
  v_mov_b32 v[own_row], s[next_row]
  v_mbcnt_lo_u32_b32 v[own_row], exec_lo, v[own_row]
  v_mbcnt_hi_u32_b32 v[own_row], exec_hi, v[own_row]
  s_add_u32 s[next_row], s[next_row], s[matches]
  s_cmp_eq_u32 s[own_expert], s[ROUTE(ROUTE_EXPERTS)]
  s_cselect_b32 s[dropped], -1, 0

  // The quotient by the reciprocal is at most 1 short.
  v_mul_hi_u32 v[token], v[choice_index+\part], s[ROUTE(ROUTE_TOP_K+DIVISOR_RECIPROCAL)]
  v_mul_lo_u32 v[left_over], v[token], s[ROUTE(ROUTE_TOP_K+DIVISOR_VALUE)]
  v_sub_u32 v[left_over], v[choice_index+\part], v[left_over]
  v_cmp_le_u32 vcc, s[ROUTE(ROUTE_TOP_K+DIVISOR_VALUE)], v[left_over]
  s_nop 1
  v_addc_co_u32 v[token], vcc, 0, v[token], vcc
  v_or_b32 v[token], s[dropped], v[token]
  v_mad_u64_u32 V2(place), vcc, v[own_row], 4, S2(ROUTE(ROUTE_ROW_INDEX))
  global_store_dword V2(place), v[token], off
  v_or_b32 v[own_row], s[dropped], v[own_row]
  v_mad_u64_u32 V2(place), vcc, v[choice_index+\part], 4, S2(ROUTE(ROUTE_SLOTS))
  global_store_dword V2(place), v[own_row], off
.Lnone\@:
  end_scope place_choices
.endm
