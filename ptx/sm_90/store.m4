m4_divert(-1)
// A consumer's epilogue. It loops over passes of SUMS_PER_PASS sums, so that the code stays small whatever the width.
// In a pass, value<4 * (SLABS * j + slab) + 2 * side + e> belongs to token 8j + 2 * (lane % 4) + e.

m4_define(`PASS_TOKENS', `EVAL(SUMS_PER_PASS * 2 / SLABS)')

// Registers cannot be indexed, so a jump table brings pass number `pass' into `value'.
m4_define(`TAKE_PASS', `{
passes_table: .branchtargets FOR(`P', CEIL_DIV(MOST_TOKENS, PASS_TOKENS), `IF(P, `, ')REG(pass_number, P)');
  brx.idx.uni pass, passes_table;
  FOR(`P', CEIL_DIV(MOST_TOKENS, PASS_TOKENS), `
REG(pass_number, P):
  FOR(`V', SUMS_PER_PASS, `
  DEF(`COLUMN', P * PASS_TOKENS / 2 + V / (4 * SLABS) * 4 + V % 4)
  mov.b32 REG(value, V), IF(COLUMN < MOST_TOKENS / 2, `REG(sum, V / 4 % SLABS * MOST_TOKENS / 2 + COLUMN)', 0);')
  bra.uni taken;')
taken:
  }')

// With K split over a cluster, pass p is finished by block p % split. Each block sends it there, over the stages, as
// [p / split][sender][4][thread] of 16 bytes. The first barrier says that no block still reads its stages.
m4_define(`SCATTER_PASSES', `{
  .reg .b32 owner, at, remote;
  barrier.cluster.arrive.release.aligned;
  mad.lo.u32 at, rank, 4 * PARTIAL_PITCH, partials;
  mov.b32 pass, 0;
  mov.b32 owner, 0;
  barrier.cluster.wait.acquire.aligned;
next_pass:
  TAKE_PASS
  mapa.shared::cluster.u32 remote, at, owner;
  FOR(`V', 4, `
  st.shared::cluster.v4.f32 [remote + V * PARTIAL_PITCH], REGS(value, 4 * V, 4);')
  add.u32 owner, owner, 1;
  setp.eq.u32 is, owner, split;
  @is mov.b32 owner, 0;
  @is mad.lo.u32 at, split, 4 * PARTIAL_PITCH, at;
  add.u32 pass, pass, 1;
  setp.lt.u32 is, pass, passes;
  @is bra.uni next_pass;
  barrier.cluster.arrive.release.aligned;
  barrier.cluster.wait.acquire.aligned;
  }')

// Adds the next pass that this block owns, in the order of the senders.
m4_define(`GATHER_PASS', `{
  .reg .b32 sender;
  .reg .f32 part<4>;
  FOR(`V', 4, `
  ld.shared.v4.f32 REGS(value, 4 * V, 4), [partials + V * PARTIAL_PITCH];')
  mov.b32 sender, 1;
.pragma "nounroll";
next_sender:
  add.u32 partials, partials, 4 * PARTIAL_PITCH;
  FOR(`V', 4, `
  ld.shared.v4.f32 REGS(part, 0, 4), [partials + V * PARTIAL_PITCH];
  FOR(`I', 4, `
  add.rn.f32 REG(value, 4 * V + I), REG(value, 4 * V + I), REG(part, I);')')
  add.u32 sender, sender, 1;
  setp.lt.u32 is, sender, split;
  @is bra.uni next_sender;
  add.u32 partials, partials, 4 * PARTIAL_PITCH;
  }')

// TIMES_POINTEE(product, address64, offset64): multiplies by the float there, unless the address is null.
m4_define(`TIMES_POINTEE', `{
  .reg .f32 pointee;
  setp.ne.u64 is, $2, 0;
  add.u64 $2, $2, $3;
  mov.b32 pointee, 0f3F800000;
  @is ld.global.f32 pointee, [$2];
  mul.rn.f32 $1, $1, pointee;
  }')

// multiplier<side> and bias<stream>.
m4_define(`LOAD_FACTORS', `{
  .reg .b32 row, stride, type;
  .reg .f32 a_global;
  .reg .b64 expert_offset, batch, origin;
  mov.b32 a_global, 0f3F800000;
  ld.shared.u64 address, [tile + PROBLEM_A_GLOBAL];
  TIMES_POINTEE(a_global, address, 0)
  shl.b64 expert_offset, stack, 2;
  selp.b64 expert_offset, expert_offset, 0, routed;
  FOR(`SIDE', 2, `
  ld.shared.v2.b32 {REG(multiplier, SIDE), stride}, [tile + SIDE * SIDE_BYTES + SIDE_MULTIPLIER];
  ld.shared.u64 address, [tile + SIDE * SIDE_BYTES + SIDE_GLOBAL];
  TIMES_POINTEE(REG(multiplier, SIDE), address, expert_offset)
  ld.shared.v2.u64 {origin, batch}, [tile + SIDE * SIDE_BYTES + SIDE_BIAS];
  ld.shared.u16 type, [tile + PROBLEM_BIAS_TYPES + 2 * SIDE];
  FOR(`L', SLABS, `
  STREAM_ROW(row, first_n, position, EVAL(2 * L + SIDE))
  setp.ne.u64 is, origin, 0;
  setp.lt.and.u32 is, row, n, is;
  mad.lo.u64 address, stack, batch, origin;
  mad.wide.s32 address, row, stride, address;
  LOAD_REAL(REG(bias, 2 * L + SIDE), address, type, is)')')
  FOR(`SIDE', 2, `
  mul.rn.f32 REG(multiplier, SIDE), REG(multiplier, SIDE), a_global;')
  }')

// RESULT(token of the pass 2j + e, column): a gated result lies where its gate was.
m4_define(`RESULT', `REG(value, 4 * SLABS * (($1) / 2) + ($1) % 2 + STREAMS / COLUMNS * 2 * ($2))')

// FOR_TOKENS(`body'): with `address' at token T of the pass, and `is' saying whether it is kept.
m4_define(`FOR_TOKENS', `FOR(`T', PASS_TOKENS / 4, `
  add.u32 token, kept_token, EVAL(T / 2 * 8 + T % 2);
  setp.lt.u32 is, token, kept_tokens;
  mad.lo.u64 address, c_pitch, EVAL(T / 2 * 8 + T % 2), c;
  $1')')

m4_define(`STORE_16_BIT', `FOR_TOKENS(`{
  .reg .b32 packed<2>;
  .reg .b16 single;
  IF(COLUMNS == 1, `
  cvt.rn.$1.f32 single, RESULT(T, 0);
  @is st.global.b16 [address], single;', `FOR(`I', COLUMNS / 2, `
  cvt.rn.$1x2.f32 REG(packed, I), RESULT(T, 2 * I + 1), RESULT(T, 2 * I);')
  @is st.global`'IF(COLUMNS == 4, .v2).b32 [address], REGS(packed, 0, COLUMNS / 2);')
  }')')

// STORE_PASS(columns of each thread)
m4_define(`STORE_PASS', `{
  DEF(`COLUMNS', $1)
  @store_f16 bra.uni f16;
  @store_bf16 bra.uni bf16;
  @!wide_stores bra.uni one_by_one;
  FOR_TOKENS(`
  @is st.global`'IF(COLUMNS > 1, `.v`'COLUMNS').f32 [address], {FOR(`I', COLUMNS, `IF(I, `, ')RESULT(T, I)')};')
  bra.uni stored;
one_by_one:
  FOR_TOKENS(`FOR(`I', COLUMNS, `
  setp.gt.and.s32 is, columns_left, I, is;
  STORE_REAL(address, RESULT(T, I), out_type, is)
  mad.wide.u32 address, out_bytes, 1, address;')')
  bra.uni stored;
bf16:
  STORE_16_BIT(bf16)
  bra.uni stored;
f16:
  STORE_16_BIT(f16)
stored:
  }')

m4_define(`EPILOGUE', `{
  DEF(`PARTIAL_PITCH', GROUPS * 128 * 16)
  .reg .pred is_split, wide_stores, store_f16, store_bf16;
  .reg .f32 value<SUMS_PER_PASS>, multiplier<2>, bias<STREAMS>;
  .reg .b32 pass, passes, split, partials, first_n, first_row, keep_begin, kept_token, kept_tokens, token, n;
  .reg .b32 columns_left, out_type, out_bytes;
  .reg .b64 stack, c, c_pitch, c_origin, address;
  ld.shared.u32 stack, [tile + TILE_STACK];
  ld.shared.u32 first_n, [tile + TILE_FIRST_N];
  ld.shared.u32 n, [tile + PROBLEM_N];
  LOAD_FACTORS
  div.u32 passes, width_index, PASS_TOKENS / 8;
  add.u32 passes, passes, 1;
  ld.param.u32 split, [arguments + PRODUCT_SPLIT];
  setp.ne.u32 is_split, split, 1;
  mad.lo.u32 partials, thread, 16, base;
  add.u32 partials, partials, SHARED_STAGES;
  @!is_split bra.uni scattered;
  SCATTER_PASSES
scattered:

  ld.param.u32 out_type, [arguments + PRODUCT_OUT_TYPE];
  setp.eq.u32 is, out_type, TYPE_F32;
  selp.b32 out_bytes, 4, 2, is;
  ld.shared.u32 token, [tile + PROBLEM_WIDE_STORES];
  setp.ne.u32 wide_stores, token, 0;
  setp.eq.and.u32 store_f16, out_type, TYPE_F16, wide_stores;
  setp.eq.and.u32 store_bf16, out_type, TYPE_BF16, wide_stores;
  ld.shared.v2.u64 {c_origin, c_pitch}, [tile + PROBLEM_C];
  ld.shared.u64 address, [tile + PROBLEM_C_BATCH];
  mad.lo.u64 c_origin, stack, address, c_origin;
  mad.lo.u32 first_n, position, columns_per_thread, first_n;
  mad.wide.u32 c_origin, first_n, out_bytes, c_origin;
  sub.s32 columns_left, n, first_n;
  ld.shared.u32 first_row, [tile + TILE_FIRST_ROW];
  and.b32 token, thread, 3;
  mad.lo.u32 first_row, token, 2, first_row;
  ld.shared.v2.u32 {keep_begin, kept_tokens}, [tile + TILE_KEEP_BEGIN];
  sub.u32 kept_tokens, kept_tokens, keep_begin;
  setp.gt.s32 is, columns_left, 0;
  selp.b32 kept_tokens, kept_tokens, 0, is;
  LOAD_GATE(arguments + PRODUCT_GATE)
  mov.b32 pass, rank;

next_pass:
  setp.ge.u32 is, pass, passes;
  @is bra.uni done;
  @is_split bra.uni gather;
  TAKE_PASS
  bra.uni finish;
gather:
  GATHER_PASS
finish:
  FOR(`V', SUMS_PER_PASS, `
  fma.rn.f32 REG(value, V), REG(value, V), REG(multiplier, V / 2 % 2), REG(bias, V / 2 % STREAMS);')
  mad.lo.u32 token, pass, PASS_TOKENS, first_row;
  sub.u32 kept_token, token, keep_begin;
  cvt.u64.u32 c, token;
  mad.lo.u64 c, c, c_pitch, c_origin;
  add.u32 pass, pass, split;
  @gated bra.uni gate;
  STORE_PASS(STREAMS)
  bra.uni next_pass;
gate:
  FOR(`V', SUMS_PER_PASS, `IF(V % 4 < 2, `GATE(REG(value, V), REG(value, V), REG(value, V + 2))')')
  STORE_PASS(SLABS)
  bra.uni next_pass;
done:
  }')
m4_divert(0)m4_dnl
