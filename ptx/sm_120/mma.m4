m4_divert(-1)
// SCALED_MMA(first sum, A's registers, first of four, B's registers, first of two, A's scales, B's scales): 16 rows of A by
// 8 of B by 64 values, in FORMAT. The selectors are all zero: lanes 4g and 4g + 1 give the scales of A's rows g and g + 8,
// and lane 4g those of B's row g.
m4_define(`SCALED_MMA', `
  mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.m4_ifelse(FORMAT, nvfp4,
      `scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3', `scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0')
      REGS(sum, $1, 4), REGS($2, $3, 4), REGS($4, $5, 2), REGS(sum, $1, 4), $6, {0, 0}, $7, {0, 0};')
m4_divert(0)m4_dnl
