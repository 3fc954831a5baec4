// Attention, for heads of 64 and 128. A batch takes `rotate' and `attend_batch'. One token takes `attend_one', which
// also rotates, and in a long context `merge'. A row is a token and one head of a group that shares its keys.
m4_include(`ptx/frame/arithmetic.m4')m4_dnl
m4_include(`ptx/frame/barriers.m4')m4_dnl
m4_include(`tools/fp4gen/rotate.m4')m4_dnl
m4_include(`tools/fp4gen/softmax.m4')m4_dnl
m4_divert(-1)

// ENTRY(name): opens a kernel, and lets the next one start fetching its weights.
m4_define(`ENTRY', `
.visible .entry $1_`'HEAD`'(.param .align 8 .b8 arguments[ATTEND_BYTES])
.maxntid EVAL(THREADS)
.minnctapersm 1
{
  .reg .pred is;
  .reg .b32 lane, warp, block, position, heads, kv_heads, capacity, number;
  .reg .b64 address;
  RELEASE_SUCCESSOR
  mov.u32 number, %tid.x;
  and.b32 lane, number, 31;
  shr.u32 warp, number, 5;
  mov.u32 block, %ctaid.x;
  ARGUMENT(heads, ATTEND_HEADS)
  ARGUMENT(kv_heads, ATTEND_KV_HEADS)
  ARGUMENT(capacity, ATTEND_CAPACITY)
  WIDE_ARGUMENT(address, ATTEND_AT)
  ld.global.u32 position, [address + CURSOR_POSITION];')

// Block x is the token, and the warps along y take a vector each.
m4_define(`ROTATE_KERNEL', `ENTRY(rotate)
  ROTATION_REGISTERS
  add.u32 position, position, block;
  mov.u32 vector0, %ctaid.y;
  mad.lo.u32 vector0, vector0, WARPS, warp;
  mad.lo.u32 number, kv_heads, 2, heads;
  setp.ge.u32 is, vector0, number;
  @is ret;
  LOAD_ANGLES
  AWAIT_PREDECESSOR
  LOAD_VECTOR(0, block)
  STORE_ROTATED(0, block)
}')

// Block y is the head of keys. The warps along x take 16 rows each, the latest first, and walk all their keys alone.
m4_define(`BATCH_KERNEL', `DEF(`HALVES', 2)ENTRY(attend_batch)
  SOFTMAX_REGISTERS
  .reg .pred always;
  .reg .b32 first_row, pair<4>;
  mov.u32 first_row, %nctaid.x;
  sub.u32 first_row, first_row, block;
  mad.lo.u32 first_row, first_row, WARPS, warp;
  mad.lo.u32 first_row, first_row, 16, -16 * WARPS;
  mov.pred always, 1;
  OPEN_ROWS(first_row, always)
  vote.sync.any.pred is, has_row0, ALL_LANES;
  @!is ret;
  mov.b32 key_step, 16;
  AWAIT_PREDECESSOR
  WALK_KEYS
  FOR(`HALF', 2, `
  rcp.approx.f32 REG(total, HALF), REG(total, HALF);
  WIDE_ARGUMENT(address, ATTEND_MIXED)
  mad.wide.u32 address, REG(row_vector, HALF), 2 * HEAD, address;
  mad.wide.u32 address, member, 32, address;
  FOR(`I', HEAD / 4, `
  mul.rn.f32 MIXED(HALF, I), MIXED(HALF, I), REG(total, HALF);')
  FOR(`J', HEAD / 32, `FOR(`I', 4, `
  cvt.rn.bf16x2.f32 REG(pair, I), MIXED(HALF, 8 * J + 2 * I + 1), MIXED(HALF, 8 * J + 2 * I);')
  @REG(has_row, HALF) st.global.v4.b32 [address + EVAL(J / 2 * 128 + J % 2 * 16)], REGS(pair, 0, 4);')')
}')

// Asks L2 for the first chunks of this warp, while the projections are still being made.
m4_define(`PREFETCH_CACHE', `{
  .reg .b32 ahead, line;
  shr.u32 ahead, lane, 1;
  add.u32 ahead, ahead, key;
  and.b32 line, lane, EVAL(HEAD / 64 - 1);
  FOR(`I', 4, `
  setp.lt.u32 is, ahead, last_key;
  mad.lo.u32 number, ahead, EVAL(HEAD / 64), line;
  mad.wide.u32 address, number, 128, keys;
  @is prefetch.global.L2 [address];
  mad.wide.u32 address, number, 128, values;
  @is prefetch.global.L2 [address];
  add.u32 ahead, ahead, key_step;')
  }')

// Block y is the head of keys, x takes 8 of its rows, and the warps along z share out the keys. Each block rotates all
// that it reads, so several write the same new key and value. Shared memory holds a part for each row and warp. After
// the second barrier each warp merges one row, into `mixed', or with splits into `parts'.
m4_define(`ONE_KERNEL', `DEF(`HALVES', 1)ENTRY(attend_one)
  .shared .align 16 .b8 warp_parts[EVAL(8 * WARPS * PART_BYTES)];
  ROTATION_REGISTERS
  SOFTMAX_REGISTERS
  .reg .pred is_first, has_own_row;
  .reg .b32 first_row, split, splits, share, base, part_at, lane_at;
  shl.b32 first_row, block, 3;
  mov.u32 split, %ctaid.z;
  mov.u32 splits, %nctaid.z;
  mad.lo.u32 share, split, WARPS, warp;
  setp.eq.u32 is_first, share, 0;
  OPEN_ROWS(first_row, is_first)
  mad.lo.u32 key, share, 16, key;
  mul.lo.u32 key_step, splits, 16 * WARPS;
  LOAD_ANGLES
  PREFETCH_CACHE
  add.u32 vector0, first_row, warp;
  setp.lt.u32 has_own_row, vector0, group;
  selp.b32 vector0, vector0, first_row, has_own_row;
  mad.lo.u32 vector0, kv_head, group, vector0;
  and.b32 vector1, warp, 1;
  mad.lo.u32 vector1, vector1, kv_heads, kv_head;
  add.u32 vector1, vector1, heads;
  AWAIT_PREDECESSOR
  FOR(`SLOT', 2, `LOAD_VECTOR(SLOT, 0)')
  FOR(`SLOT', 2, `STORE_ROTATED(SLOT, 0)')
  bar.sync 0;
  WALK_KEYS

  mov.u32 base, warp_parts;
  mad.lo.u32 part_at, quad, WARPS, warp;
  mad.lo.u32 part_at, part_at, PART_BYTES, base;
  mad.lo.u32 lane_at, member, 64, part_at;
  FOR(`J', HEAD / 16, `
  @has_row0 st.shared.v4.b32 [lane_at + EVAL(J / 4 * 256 + J % 4 * 16)],
    {MIXED(0, 4 * J), MIXED(0, 4 * J + 1), MIXED(0, 4 * J + 2), MIXED(0, 4 * J + 3)};')
  setp.eq.and.u32 is, member, 0, has_row0;
  @is st.shared.v2.b32 [part_at + EVAL(4 * HEAD)], {top0, total0};
  bar.sync 0;
  @!has_own_row ret;
  OPEN_MERGE
  mad.lo.u32 part_at, warp, EVAL(WARPS * PART_BYTES), base;
  mad.lo.u32 lane_at, lane, 4 * PER_LANE, part_at;
  MERGE_PARTS(.shared, part_at, lane_at)
  setp.gt.u32 is, splits, 1;
  @is bra.uni leave_part;
  STORE_MERGED(vector0)
  ret;
leave_part:
  WIDE_ARGUMENT(address, ATTEND_PARTS)
  mad.lo.u32 number, vector0, splits, split;
  mad.wide.u32 address, number, PART_BYTES, address;
  setp.eq.u32 is, lane, 0;
  @is st.global.v2.b32 [address + EVAL(4 * HEAD)], {merged_top, merged_total};
  mad.wide.u32 address, lane, 4 * PER_LANE, address;
  st.global.v`'PER_LANE.b32 [address], REGS(merged, 0, PER_LANE);
}')

// A warp merges the parts of one head.
m4_define(`MERGE_KERNEL', `ENTRY(merge)
  .reg .b32 head, left;
  .reg .b64 lane_at;
  mad.lo.u32 head, block, WARPS, warp;
  setp.ge.u32 is, head, heads;
  @is ret;
  ARGUMENT(left, ATTEND_SPLITS)
  WIDE_ARGUMENT(address, ATTEND_PARTS)
  mul.lo.u32 number, head, left;
  mad.wide.u32 address, number, PART_BYTES, address;
  OPEN_MERGE
  AWAIT_PREDECESSOR
next_parts:
  mad.wide.u32 lane_at, lane, 4 * PER_LANE, address;
  MERGE_PARTS(.global, address, lane_at)
  add.u64 address, address, EVAL(WARPS * PART_BYTES);
  sub.u32 left, left, WARPS;
  setp.ne.u32 is, left, 0;
  @is bra.uni next_parts;
  STORE_MERGED(head)
}')

m4_define(`KERNELS_FOR', `DEF(`HEAD', $1)DEF(`PER_LANE', $1 / 32)DEF(`PART_BYTES', 4 * ($1 + PART_TAIL))
ROTATE_KERNEL
BATCH_KERNEL
ONE_KERNEL
MERGE_KERNEL')
ASSERT(WARPS == 8, `each warp merges one of eight rows')
m4_divert(0)m4_dnl
KERNELS_FOR(64)
KERNELS_FOR(128)
