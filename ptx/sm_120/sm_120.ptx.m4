// The sm_120 family: FP4 x FP4 on the block-scaled mma.sync m16n8k64 of RTX 50 and DGX Spark.
//
// ptx/tiled/kernel.m4 gives the tiling, the memory map and who waits on what. Both sides reach shared memory as
// codes, 64 bytes of each row to a stage, swizzled so that ldmatrix meets no bank conflict. A stage is two halves of
// one instruction's depth. While one half is multiplied, the next one's fragments and scales are read.
//
// A test build sets MMA_SOURCE to a file that defines SCALED_MMA without FP4 instructions.
m4_include(`ptx/tiled/kernel.m4')
m4_include(m4_ifdef(`MMA_SOURCE', `MMA_SOURCE', `ptx/sm_120/mma.m4'))
m4_divert(-1)
DEF(`STAGE_K', SM120_SLICE_K)
DEF(`EXTRA_BYTES', 0)
DEF(`A_ROW_BYTES', STAGE_K / 2)
DEF(`A_SWIZZLE_SHIFT', 1)
DEF(`A_SWIZZLE_MASK', 3)
DEF(`A_SCALED', 1)
DEF(`B_ROW_BYTES', A_ROW_BYTES)
DEF(`B_SWIZZLE_SHIFT', A_SWIZZLE_SHIFT)
DEF(`B_SWIZZLE_MASK', A_SWIZZLE_MASK)
DEF(`B_SCALED', 1)

// An ldmatrix reads 16 rows by two chunks. For weights its lanes name rows 0-15 of the first chunk, then of the second.
// For two token tiles they name both chunks of tokens 0-7, then of tokens 8-15.
m4_define(`SET_UP_FRAGMENTS', `
  ASSERT(SLICES == 1, `a warp takes the whole depth of a stage')
  ASSERT(TOKEN_TILES % 2 == 0, `token tiles are read in pairs')
  .reg .b32 weight_offset<2>, token_offset<2>, weight_ring, token_ring;
  .reg .b32 weights<EVAL(2 * 4 * ROW_TILES)>, weight_scales<EVAL(2 * ROW_TILES)>;
  .reg .b32 tokens<EVAL(2 * 2 * TOKEN_TILES)>, token_scales<EVAL(2 * TOKEN_TILES)>;
  {
  .reg .b32 row, chunk, upper;
  shr.u32 upper, lane, 4;
  and.b32 row, lane, 15;
  add.u32 row, row, warp_row;
  FOR(`HALF', 2, `
  add.u32 chunk, upper, EVAL(2 * HALF);
  STAGED_CHUNK(B, weight_offset`'HALF, row, chunk)')
  and.b32 row, lane, 7;
  mad.lo.u32 row, upper, 8, row;
  add.u32 row, row, warp_token;
  bfe.u32 upper, lane, 3, 1;
  FOR(`HALF', 2, `
  add.u32 chunk, upper, EVAL(2 * HALF);
  STAGED_CHUNK(A, token_offset`'HALF, row, chunk)')
  and.b32 upper, lane, 1;
  mad.lo.u32 row, upper, 8, quad;
  add.u32 row, row, warp_row;
  mad.lo.u32 weight_ring, row, RING_PITCH, base;
  add.u32 row, warp_token, quad;
  mad.lo.u32 token_ring, row, RING_PITCH, base;
  }')

// The ISA leaves the instruction undefined for an NVFP4 scale with its top bit set.
m4_define(`CLEAR_SIGNS', `IF(HALF_SCALES == 4, `and.b32 $1, $1, 0x7F7F7F7F;')')

// READ_HALF(half, stage address, its place in the scale ring)
m4_define(`READ_HALF', `{
  .reg .b32 codes_at, scales_at;
  add.u32 codes_at, $2, weight_offset$1;
  add.u32 scales_at, $3, weight_ring;
  FOR(`TILE', ROW_TILES, `
  ldmatrix.sync.aligned.m8n8.x4.shared.b16 REGS(weights, 4 * ($1 * ROW_TILES + TILE), 4),
      [codes_at + EVAL(16 * TILE * B_ROW_BYTES)];
  ld.shared.u`'EVAL(8 * HALF_SCALES) REG(weight_scales, $1 * ROW_TILES + TILE),
      [scales_at + EVAL(RING_OF(B) + 16 * TILE * RING_PITCH + $1 * HALF_SCALES)];
  CLEAR_SIGNS(REG(weight_scales, $1 * ROW_TILES + TILE))')
  add.u32 codes_at, $2, token_offset$1;
  add.u32 scales_at, $3, token_ring;
  FOR(`TILE', TOKEN_TILES, `
  IF(TILE % 2 == 0, `ldmatrix.sync.aligned.m8n8.x4.shared.b16 REGS(tokens, 2 * ($1 * TOKEN_TILES + TILE), 4),
      [codes_at + EVAL(8 * TILE * A_ROW_BYTES)];')
  ld.shared.u`'EVAL(8 * HALF_SCALES) REG(token_scales, $1 * TOKEN_TILES + TILE),
      [scales_at + EVAL(RING_OF(A) + 8 * TILE * RING_PITCH + $1 * HALF_SCALES)];
  CLEAR_SIGNS(REG(token_scales, $1 * TOKEN_TILES + TILE))')
  }')

// MULTIPLY_HALF(half)
m4_define(`MULTIPLY_HALF', `FOR(`ROW_TILE', ROW_TILES, `FOR(`TOKEN_TILE', TOKEN_TILES, `
  SCALED_MMA(SUM_INDEX(ROW_TILE, TOKEN_TILE), weights, 4 * ($1 * ROW_TILES + ROW_TILE),
      tokens, 2 * ($1 * TOKEN_TILES + TOKEN_TILE), REG(weight_scales, $1 * ROW_TILES + ROW_TILE), REG(token_scales, $1 * TOKEN_TILES + TOKEN_TILE))')')')

m4_define(`FIRST_FRAGMENTS', `READ_HALF(0, next_at, next_scale)')

// ptxas moves no read past a copy, so the copies keep each half's reads ahead of the other's multiplications.
m4_define(`MULTIPLY_STAGE', `
  READ_HALF(1, stage_at, stage_scale)
  SPREAD_COPIES(0, 2)
  MULTIPLY_HALF(0)
  FIRST_FRAGMENTS
  SPREAD_COPIES(1, 2)
  MULTIPLY_HALF(1)')

m4_define(`PRODUCT_KERNEL', `
  m4_define(`FORMAT', $1)
  DEF(`HALF_SCALES', m4_ifelse($1, nvfp4, 4, 2))
  TILE_SHAPE($2, $3, $4, $5, $6, $7, $8)
  TILE_KERNEL(sm120_$1_$2x$3, $9)')
m4_divert(0)m4_dnl
SM120_KERNELS(`PRODUCT_KERNEL')
REDUCE_KERNEL(sm120_reduce)
