m4_divert(-1)
// A warp takes one vector of a token, numbered as in `projected': a query, a key or a value. A lane has the dimensions
// lane + 32 i, so it holds both halves of each pair. Loading is apart from the rest so that two vectors can overlap.

m4_define(`ROTATION_REGISTERS', `
  .reg .pred is_query<2>, is_value<2>, is_normed<2>;
  .reg .b32 vector<2>, element<EVAL(2 * PER_LANE)>, norm_weight<EVAL(2 * PER_LANE)>, angle<PER_LANE>;')

m4_define(`LOAD_ANGLES', `
  WIDE_ARGUMENT(address, ATTEND_ANGLES)
  mad.wide.u32 address, position, 4 * HEAD, address;
  mad.wide.u32 address, lane, 8, address;
  FOR(`I', PER_LANE / 2, `
  ld.global.v2.b32 REGS(angle, 2 * I, 2), [address + EVAL(256 * I)];')')

// LOAD_VECTOR(slot, token)
m4_define(`LOAD_VECTOR', `{
  .reg .b64 key_norm;
  setp.lt.u32 is_query$1, vector$1, heads;
  add.u32 number, heads, kv_heads;
  setp.ge.u32 is_value$1, vector$1, number;
  add.u32 number, number, kv_heads;
  mad.lo.u32 number, number, $2, vector$1;
  WIDE_ARGUMENT(address, ATTEND_PROJECTED)
  mad.wide.u32 address, number, 2 * HEAD, address;
  mad.wide.u32 address, lane, 2, address;
  FOR(`I', PER_LANE, `
  ld.global.u16 REG(element, $1 * PER_LANE + I), [address + EVAL(64 * I)];')
  WIDE_ARGUMENT(address, ATTEND_QUERY_NORM)
  WIDE_ARGUMENT(key_norm, ATTEND_KEY_NORM)
  selp.b64 address, address, key_norm, is_query$1;
  setp.ne.and.u64 is_normed$1, address, 0, !is_value$1;
  mad.wide.u32 address, lane, 4, address;
  FOR(`I', PER_LANE, `
  @is_normed$1 ld.global.b32 REG(norm_weight, $1 * PER_LANE + I), [address + EVAL(128 * I)];')
  }')

// STORE_ROTATED(slot, token): a query to `queries', the others to the cache.
m4_define(`STORE_ROTATED', `{
  .reg .b16 half;
  .reg .b32 x<PER_LANE>, squares, other, low, high;
  FOR(`I', PER_LANE, `
  shl.b32 REG(x, I), REG(element, $1 * PER_LANE + I), 16;')
  @!is_normed$1 bra.uni normed;
  mov.b32 squares, 0;
  FOR(`I', PER_LANE, `
  fma.rn.f32 squares, REG(x, I), REG(x, I), squares;')
  ACROSS_LANES(add.rn.f32, squares, 32)
  ARGUMENT(other, ATTEND_EPSILON)
  fma.rn.f32 squares, squares, 0f`'m4_eval((127 - LOG2(HEAD)) << 23, 16, 8), other;  // 1 / HEAD
  rsqrt.approx.f32 squares, squares;
  FOR(`I', PER_LANE, `
  mul.rn.f32 REG(x, I), REG(x, I), squares;
  mul.rn.f32 REG(x, I), REG(x, I), REG(norm_weight, $1 * PER_LANE + I);')
normed:
  FOR(`I', PER_LANE / 2, `
  mul.rn.f32 low, REG(x, I + PER_LANE / 2), REG(angle, 2 * I + 1);
  mul.rn.f32 high, REG(x, I), REG(angle, 2 * I + 1);
  neg.f32 low, low;
  @!is_value$1 fma.rn.f32 REG(x, I), REG(x, I), REG(angle, 2 * I), low;
  @!is_value$1 fma.rn.f32 REG(x, I + PER_LANE / 2), REG(x, I + PER_LANE / 2), REG(angle, 2 * I), high;')
  sub.u32 number, vector$1, heads;
  mad.lo.u32 number, number, capacity, position;
  WIDE_ARGUMENT(address, ATTEND_CACHE)
  @is_query$1 mad.lo.u32 number, heads, $2, vector$1;
  @is_query$1 WIDE_ARGUMENT(address, ATTEND_QUERIES)
  mad.wide.u32 address, number, 2 * HEAD, address;
  mad.wide.u32 address, lane, 2, address;
  FOR(`I', PER_LANE, `
  cvt.rn.bf16.f32 half, REG(x, I);
  st.global.b16 [address + EVAL(64 * I)], half;')
  }')
m4_divert(0)m4_dnl
