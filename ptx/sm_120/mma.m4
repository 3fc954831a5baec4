m4_divert(-1)
// SCALED_MMA(first sum, first of four weight registers, first of two token registers, weight scales, token scales):
// 16 weight rows by 8 tokens by 64 values, in FORMAT. The first three are indices into sum, weights and tokens.
// The selectors are all zero: lanes 4g and 4g + 1 give the scales of rows g and g + 8, and lane 4g those of token g.
m4_define(`SCALED_MMA', `
  mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.m4_ifelse(FORMAT, nvfp4,
      `scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3', `scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0')
      REGS(sum, $1, 4), REGS(weights, $2, 4), REGS(tokens, $3, 2), REGS(sum, $1, 4), $4, {0, 0}, $5, {0, 0};')
m4_divert(0)m4_dnl
