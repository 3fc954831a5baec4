// Input: which rows of a a product reads, and a block of one as float32. quantize.s has the rest.

// Turns `count` registers of the product's rows into rows of a, through s[row_index] unless that is null. s[live] has a
// mask for each register, and loses the lanes that are sent outside a's s[a_rows] rows.
.macro gather_rows rows, live, count, row_index, a_rows
  scope gather_rows
  vgpr index_address, 2
  s_cmp_eq_u64 S2(\row_index), 0
  s_cbranch_scc1 .Lgathered\@
  each \count, look_up_row, \rows, \live, \row_index, index_address
  s_waitcnt vmcnt(0)
  s_mov_b64 exec, -1
  each \count, check_row, \rows, \live, \a_rows
.Lgathered\@:
  end_scope gather_rows
.endm

.macro look_up_row index, rows, live, row_index, address
  s_mov_b64 exec, S2(\live+2*\index)
  v_mad_u64_u32 V2(\address), vcc, v[\rows+\index], 4, S2(\row_index)
  global_load_dword v[\rows+\index], V2(\address), off
.endm

.macro check_row index, rows, live, a_rows
  v_cmp_gt_u32 vcc, s[\a_rows], v[\rows+\index]
  s_and_b64 S2(\live+2*\index), S2(\live+2*\index), vcc
.endm

// The active lanes' `count` values of type s[type], as float32. s[alignment] is that of their addresses.
.macro read_reals values, count, address, type, alignment
  s_cmp_eq_u32 s[\type], TYPE_F32
  s_cbranch_scc0 .Lhalves\@
  load_words \values, \count, \address, 0
  s_waitcnt vmcnt(0)
  s_branch .Lread\@
.Lhalves\@:
  read_words \values+\count/2, \count/2, \address, \alignment
  s_cmp_eq_u32 s[\type], TYPE_F16
  s_cbranch_scc1 .Lf16\@
  each \count/2, widen_downward, \values, \count, TYPE_BF16
  s_branch .Lread\@
.Lf16\@:
  each \count/2, widen_downward, \values, \count, TYPE_F16
.Lread\@:
.endm

.macro widen_downward pair, values, count, type
  widen_pair \values+2*\pair, \values+\count/2+\pair, \type
.endm
