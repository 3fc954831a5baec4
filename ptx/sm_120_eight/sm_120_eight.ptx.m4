// The sm_120_eight family: MXFP8 tokens by MXFP4 weights, on the block-scaled mma.sync m16n8k32 of RTX 50 and DGX Spark.
//
// ptx/tiled/kernel.m4 gives the contract, the tiling, the memory map and who waits on what. Both sides reach shared memory
// as they are stored. A stage is four blocks, each of one instruction's depth; while one is multiplied, the next is read.
//
// The instruction wants a byte for each code, so codes are spread out in registers. Any order of a block will do if both
// sides keep it: lane 4g + t takes values 8t to 8t + 7.
m4_include(`ptx/tiled/kernel.m4')
m4_divert(-1)
DEF(`STAGE_K', SM120_EIGHT_SLICE_K)
DEF(`BLOCKS', STAGE_K / 32)
DEF(`EXTRA_BYTES', 0)
DEF(`A_ROW_BYTES', STAGE_K)
DEF(`A_SWIZZLE_SHIFT', -1) // half a warp reads two chunks from each of four rows
DEF(`A_SWIZZLE_MASK', 6)
DEF(`A_SCALED', 1)
DEF(`B_ROW_BYTES', STAGE_K / 2)
DEF(`B_SWIZZLE_SHIFT', 1)
DEF(`B_SWIZZLE_MASK', 3)
DEF(`B_SCALED', 1)

// Codes, tokens and scales have two sets of registers, for the even and the odd blocks.
m4_define(`SET_UP_FRAGMENTS', `
  ASSERT(SLICES == 1, `a warp takes the whole depth of a stage')
  .reg .b32 weight_offset<BLOCKS>, token_offset<BLOCKS>, weight_ring, token_ring;
  .reg .b32 codes<EVAL(2 * 2 * ROW_TILES)>, weight_scales<EVAL(2 * ROW_TILES)>;
  .reg .b32 tokens<EVAL(2 * 2 * TOKEN_TILES)>, token_scales<EVAL(2 * TOKEN_TILES)>;
  {
  .reg .b32 row, chunk, odd;
  and.b32 odd, lane, 1;
  and.b32 row, lane, 15;
  add.u32 row, row, warp_row;
  FOR(`BLOCK', BLOCKS, `STAGED_CHUNK(B, REG(weight_offset, BLOCK), row, BLOCK)')
  add.u32 row, warp_token, quad;
  FOR(`BLOCK', BLOCKS, `
  shr.u32 chunk, in_quad, 1;
  add.u32 chunk, chunk, EVAL(2 * BLOCK);
  STAGED_CHUNK(A, REG(token_offset, BLOCK), row, chunk)
  mad.lo.u32 REG(token_offset, BLOCK), odd, 8, REG(token_offset, BLOCK);')
  mad.lo.u32 token_ring, row, RING_PITCH, base;
  mad.lo.u32 row, odd, 8, quad;
  add.u32 row, row, warp_row;
  mad.lo.u32 weight_ring, row, RING_PITCH, base;
  }')

// READ_SCALES(registers, tiles, block, offset of TILE's word): the instruction takes a word's lowest byte.
m4_define(`READ_SCALES', `FOR(`TILE', $2, `IF($3 == 0, `
  ld.shared.u32 REG($1, TILE), [scales_at + EVAL($4)];', `
  shr.u32 REG($1, $3 % 2 * $2 + TILE), REG($1, ($3 + 1) % 2 * $2 + TILE), 8;')')')

// READ_BLOCK(block, stage address, its place in the scale ring)
m4_define(`READ_BLOCK', `{
  .reg .b32 at, scales_at;
  add.u32 at, $2, REG(weight_offset, $1);
  FOR(`TILE', ROW_TILES, `
  ldmatrix.sync.aligned.m8n8.x2.shared.b16 REGS(codes, 2 * ($1 % 2 * ROW_TILES + TILE), 2), [at + EVAL(16 * TILE * B_ROW_BYTES)];')
  add.u32 at, $2, REG(token_offset, $1);
  FOR(`TILE', TOKEN_TILES, `
  ld.shared.v2.b32 REGS(tokens, 2 * ($1 % 2 * TOKEN_TILES + TILE), 2), [at + EVAL(8 * TILE * A_ROW_BYTES)];')
  add.u32 scales_at, $3, weight_ring;
  READ_SCALES(weight_scales, ROW_TILES, $1, `RING_OF(B) + 16 * TILE * RING_PITCH')
  add.u32 scales_at, $3, token_ring;
  READ_SCALES(token_scales, TOKEN_TILES, $1, `RING_OF(A) + 8 * TILE * RING_PITCH')
  }')

// SPREAD_CODES(first four, last four, word): each code in bits 2 to 5 of a byte.
m4_define(`SPREAD_CODES', `
  shl.b32 evens, $3, 2;
  and.b32 evens, evens, 0x3C3C3C3C;
  shr.u32 odds, $3, 2;
  and.b32 odds, odds, 0x3C3C3C3C;
  prmt.b32 $1, evens, odds, 0x5140;
  prmt.b32 $2, evens, odds, 0x7362;')

// MULTIPLY_BLOCK(set of registers). Lanes 4g and 4g + 1 give the scales of weight rows g and g + 8, and 4g that of token g.
m4_define(`MULTIPLY_BLOCK', `FOR(`ROW_TILE', ROW_TILES, `{
  .reg .b32 evens, odds, weights<4>;
  FOR(`UPPER', 2, `SPREAD_CODES(REG(weights, UPPER), REG(weights, 2 + UPPER), REG(codes, 2 * ($1 * ROW_TILES + ROW_TILE) + UPPER))')
  FOR(`TOKEN_TILE', TOKEN_TILES, `
  mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e2m1.e4m3.f32.ue8m0
      SUMS(ROW_TILE, TOKEN_TILE), REGS(weights, 0, 4), REGS(tokens, 2 * ($1 * TOKEN_TILES + TOKEN_TILE), 2), SUMS(ROW_TILE, TOKEN_TILE),
      REG(weight_scales, $1 * ROW_TILES + ROW_TILE), {0, 0}, REG(token_scales, $1 * TOKEN_TILES + TOKEN_TILE), {0, 0};')
  }')')

m4_define(`FIRST_FRAGMENTS', `READ_BLOCK(0, next_at, next_scale)')

m4_define(`MULTIPLY_STAGE', `FOR(`BLOCK', BLOCKS, `
  IF(BLOCK + 1 < BLOCKS, `READ_BLOCK(EVAL(BLOCK + 1), stage_at, stage_scale)', `FIRST_FRAGMENTS')
  SPREAD_COPIES(BLOCK, BLOCKS)
  MULTIPLY_BLOCK(EVAL(BLOCK % 2))')')

m4_define(`PRODUCT_KERNEL', `
  TILE_SHAPE($1, $2, $3, $4, $5, $6, $7)
  TILE_KERNEL(sm120_eight_$1x$2, $8)')
m4_divert(0)m4_dnl
SM120_EIGHT_KERNELS(`PRODUCT_KERNEL')
REDUCE_KERNEL(sm120_eight_reduce)
