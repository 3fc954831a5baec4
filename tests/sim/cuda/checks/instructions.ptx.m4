// Instructions one at a time, to compare the simulator's bits with an H100's (instructions.h100).
// Inputs: a, b, c, d of 32 bits; A, B, C of 64; ha, hb, hc of 16; the predicate p.
// A case writes any of r, s (32 bits), R (64), h (16) and the predicates q and t, which are folded into its result.
m4_divert(-1)
DEF(`CASES', 0)
m4_define(`CASE', `/`'/ case: $1
  mov.b32 r, 0; mov.b32 s, 0; mov.b64 R, 0; mov.b16 h, 0; mov.pred q, 0; mov.pred t, 0;
  $1;
  cvt.u32.u16 word, h;
  xor.b32 s, s, word;
  @q xor.b32 s, s, 0x80000000;
  @t xor.b32 s, s, 0x40000000;
  mov.b64 pair, {r, s};
  xor.b64 R, R, pair;
  st.global.b64 [results + CASES * THREADS * BLOCKS * 8], R;
DEF(`CASES', CASES + 1)')

// EACH(`before', `after', word...): a case for each word.
m4_define(`EACH', `CASE(`$1$3$2')m4_ifelse(`$#', 3, `', `EACH(`$1', `$2', m4_shift(m4_shift(m4_shift($@))))')')

m4_define(`FOLD_SUMS', `mov.b64 R, {sum0, sum1}; shf.l.wrap.b32 r, sum2, sum2, 7; shf.l.wrap.b32 s, sum3, sum3, 7')
m4_define(`SET_SUMS', `FOR(`I', 8, `mov.b32 sum`'I, $1; ')')

// MMA(type, mask, bits, addend): inputs are masked and then have bits set, to choose their exponents.
m4_define(`MMA', `FOR(`I', 6, `lop3.b32 tame`'I, input`'I, $2, $3, 0xea; ')
  CASE(`mma.sync.aligned.m16n8k16.row.col.f32.$1.$1.f32 {sum0, sum1, sum2, sum3}, {tame0, tame1, tame2, tame3}, {tame4, tame5}, {$4}; FOLD_SUMS /* $2 $3 */')')

// WGMMA(type, A, B, trailing operands). The shuffles change nothing, but ptxas 12.9 serialises where sums are constants.
m4_define(`WGMMA', `SET_SUMS(0f3fc00001)
  FOR(`I', 8, `shfl.sync.idx.b32 sum`'I, sum`'I, 0, 31, -1; ')
  wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n16k16.f32.$1.$1 REGS(sum, 0, 8), $2, $3, $4;
  wgmma.commit_group.sync.aligned;
  wgmma.wait_group.sync.aligned 0;
  CASE(`/* wgmma $1 $2 $3 $4 */ FOLD_SUMS')
  CASE(`/* the same, columns 8 to 15 */ mov.b64 R, {sum4, sum5}; not.b32 r, sum7; neg.s32 s, sum6')')
m4_divert(0)m4_dnl

.visible .entry instructions(.param .align 64 .b8 arguments[ARGUMENT_BYTES]) .reqntid THREADS
{
  .shared .align 1024 .b8 tile[16384];
  .shared .align 1024 .b8 box[1024];
  .shared .align 8 .b64 landed;
  .reg .b32 thread, lane, index, a, b, c, d, r, s, word, base, address, input<8>, tame<8>, sum<8>, x, y;
  .reg .b64 inputs, results, pair, A, B, C, R, map, first, second, descriptor<4>;
  .reg .b16 ha, hb, hc, h, hd;
  .reg .b8 byte<4>;
  .reg .pred p, q, t, leader;

  mov.u32 thread, %tid.x;
  mov.u32 lane, %laneid;
  mov.u32 index, %ctaid.x;
  mad.lo.u32 index, index, THREADS, thread;
  ld.param.u64 inputs, [arguments + ARGUMENT_INPUTS];
  ld.param.u64 results, [arguments + ARGUMENT_RESULTS];
  mad.wide.u32 inputs, index, INPUT_BYTES, inputs;
  mad.wide.u32 results, index, 8, results;
  ld.global.v4.b32 REGS(input, 0, 4), [inputs];
  ld.global.v4.b32 REGS(input, 4, 4), [inputs + 16];
  ld.global.v4.b32 {a, b, c, d}, [inputs];
  mov.b64 A, {input4, a};
  mov.b64 B, {b, input5};
  mov.b64 C, {input6, c};
  mov.b32 {ha, hd}, a;
  mov.b32 {hb, hd}, b;
  mov.b32 {hc, hd}, c;
  setp.lt.s32 p, input7, 0;

  // Integers
  EACH(`', ` r, a, b', add.u32, sub.s32, add.sat.s32, sub.sat.s32, mul.lo.s32, mul.hi.u32, mul.hi.s32, min.u32, min.s32,
       max.u32, max.s32, and.b32, or.b32, xor.b32, shl.b32, shr.u32, shr.s32, add.u16x2, min.s16x2, max.u16x2,
       bmsk.clamp.b32, bmsk.wrap.b32, szext.clamp.s32, szext.wrap.u32, szext.wrap.s32)
  EACH(`or.b32 word, b, 2; ', ` r, a, word', div.u32, div.s32, rem.u32, rem.s32)
  EACH(`or.b64 pair, B, 2; ', ` R, A, pair', div.u64, div.s64, rem.u64, rem.s64)
  EACH(`', ` r, a', abs.s32, neg.s32, not.b32, cnot.b32, popc.b32, clz.b32, brev.b32, bfind.u32, bfind.s32,
       bfind.shiftamt.u32)
  EACH(`', ` r, a, b, c', mad.lo.s32, mad.hi.u32, mad.hi.s32, sad.u32, sad.s32, prmt.b32, shf.l.wrap.b32, shf.l.clamp.b32,
       shf.r.wrap.b32, shf.r.clamp.b32, bfe.u32, bfe.s32, dp4a.u32.u32, dp4a.s32.u32, dp4a.s32.s32, slct.b32.s32,
       slct.b32.f32, dp2a.lo.u32.u32, dp2a.hi.s32.s32)
  EACH(`lop3.b32 r, a, b, c, ', `', 0x1e, 0xca, 0x96, `(0xf0 & 0xcc) | ~0xaa & 255')
  CASE(`bfi.b32 r, a, b, c, d')
  EACH(`', ` R, A, B', add.s64, sub.u64, mul.lo.u64, mul.hi.u64, mul.hi.s64, min.s64, max.u64, xor.b64)
  EACH(`', ` R, A, b', shl.b64, shr.u64, shr.s64)
  EACH(`', ` r, A', popc.b64, clz.b64, bfind.s64)
  EACH(`', ` R, a, b', mul.wide.u32, mul.wide.s32)
  EACH(`', ` R, a, b, C', mad.wide.u32, mad.wide.s32)
  EACH(`', ` h, ha, hb', add.s16, mul.lo.u16, mul.hi.s16, min.s16, max.u16)
  EACH(`and.b32 word, b, 31; ', ` h, ha, word', shl.b16, shr.u16, shr.s16)
  CASE(`mul.wide.s16 r, ha, hb')
  CASE(`add.cc.u32 r, a, b; addc.u32 s, c, d')
  CASE(`sub.cc.u32 r, a, b; subc.u32 s, c, d')
  CASE(`mad.lo.cc.u32 r, a, b, c; madc.hi.u32 s, a, b, d')
  CASE(`mov.b32 {byte0, byte1, byte2, byte3}, a; mov.b32 r, {byte2, byte0, byte3, byte1}')
  CASE(`add.u64 R, A, (1 << 40) + 7 * 3 - 10 / 4 + (2 > 1 ? 0x10 : 010) - (-9 >> 1) + 17 % 5')

  // Floating point
  EACH(`', ` r, a, b', add.rn.f32, add.rz.f32, add.rm.f32, add.rp.ftz.f32, add.sat.f32, sub.rn.f32, mul.rn.f32, mul.rz.f32,
       mul.rp.f32, mul.ftz.f32, div.rn.f32, div.rz.f32, div.rn.ftz.f32, min.f32, max.f32, max.NaN.f32, min.ftz.f32,
       max.xorsign.abs.f32, min.NaN.xorsign.abs.f32, copysign.f32)
  EACH(`', ` r, a, b, c', fma.rn.f32, fma.rz.f32, fma.rm.f32, fma.rn.ftz.f32, fma.rn.sat.f32)
  EACH(`', ` r, a', rcp.rn.f32, sqrt.rn.f32, abs.f32, neg.f32)
  EACH(`', ` r, a, b', add.rn.f16x2, sub.rn.f16x2, mul.rn.f16x2, add.sat.f16x2, min.f16x2, max.NaN.f16x2,
       max.xorsign.abs.f16x2, add.rn.bf16x2, sub.rn.bf16x2, mul.rn.bf16x2, min.bf16x2, max.NaN.xorsign.abs.bf16x2)
  EACH(`', ` r, a, b, c', fma.rn.f16x2, fma.rn.relu.f16x2, fma.rn.bf16x2, fma.rn.relu.bf16x2)
  EACH(`', ` r, a', abs.f16x2, neg.f16x2, abs.bf16x2, neg.bf16x2)
  EACH(`', ` h, ha, hb, hc', fma.rn.f16, fma.rn.bf16)

  // Comparison
  EACH(`', ` q|t, a, b', setp.lt.s32, setp.hs.u32, setp.le.u32, setp.ne.b32, setp.lt.f32, setp.geu.f32, setp.ne.f32,
       setp.nan.f32, setp.eq.ftz.f32, setp.gt.f16x2, setp.leu.bf16x2)
  EACH(`', ` q|t, A, B, !p', setp.gt.and.s64, setp.lo.or.u64, setp.ge.xor.s64)
  EACH(`', ` r, a, b', set.lt.u32.s32, set.gtu.f32.f32, set.lt.u32.f16x2, set.ge.bf16x2.bf16x2)
  EACH(`testp.', `.f32 q, a', finite, infinite, number, notanumber, normal, subnormal)
  CASE(`selp.b64 R, A, B, p; selp.b16 h, ha, 7, p')

  // Conversion
  EACH(`cvt.', ` r, a', rn.f32.s32, rz.f32.u32, rni.s32.f32, rzi.u32.f32, rmi.s32.f32, rpi.f32.f32, rni.f32.f32,
       sat.f32.f32, ftz.f32.f32, s32.s8, u32.u16, sat.s8.s32, sat.u16.s32, sat.u32.s32, rni.sat.u8.f32)
  EACH(`cvt.', ` R, a', s64.s32, u64.u32, rzi.s64.f32)
  EACH(`cvt.', ` r, A', u32.u64, sat.s32.s64, rn.f32.u64, rm.f32.s64)
  EACH(`cvt.', ` h, a', rn.f16.f32, rz.f16.f32, rn.satfinite.f16.f32, rn.relu.f16.f32, rn.bf16.f32, rz.bf16.f32,
       rn.satfinite.bf16.f32, rn.f16.s32, rn.satfinite.e4m3x2.f16x2)
  EACH(`cvt.', ` r, a, b', rn.f16x2.f32, rn.relu.satfinite.f16x2.f32, rn.bf16x2.f32, rz.bf16x2.f32)
  EACH(`cvt.', ` h, a, b', rn.satfinite.e4m3x2.f32, rn.satfinite.relu.e4m3x2.f32, rn.satfinite.e5m2x2.f32)
  EACH(`cvt.', ` r, ha', f32.f16, f32.bf16, rn.f16x2.e4m3x2, rn.f16x2.e5m2x2, rni.s32.f16)
  EACH(`cvt.', ` h, ha', rn.bf16.f16, rn.f16.bf16)

  // Between lanes
  EACH(`shfl.sync.', `.b32 r|q, a, b, 31, -1', down, bfly, idx)
  EACH(`shfl.sync.', `.b32 r|q, a, b, 0x181f, -1', down, bfly, idx)
  EACH(`shfl.sync.up.b32 r|q, a, b, ', `, -1', 0, 0x1800)
  CASE(`vote.sync.ballot.b32 r, !p, -1')
  EACH(`setp.lt.u32 t, a, 0xffff0000; vote.sync.', `.pred q, t, -1', all, any, uni)
  CASE(`and.b32 word, a, 7; match.any.sync.b32 r, word, -1')
  EACH(`redux.sync.', ` r, a, -1', add.s32, min.s32, max.u32, xor.b32)
  CASE(`movmatrix.sync.aligned.m8n8.trans.b16 r, a')

  // mma.sync
  MMA(f16, 0xffffffff, 0, `a, b, c, d')
  MMA(f16, 0xbfffbfff, 0, `0f00000000, 0f3f800001, 0fbf000000, c')
  MMA(f16, 0x8fff8fff, 0x30003000, `0f00000000, 0f3f800001, 0fc2000003, c')
  MMA(f16, 0x83ff87ff, 0, `0f00000000, 0f80000000, 0f30000001, c')
  MMA(bf16, 0xffffffff, 0, `a, b, c, d')
  MMA(bf16, 0xbfffbfff, 0, `0f00000000, 0f3f800001, 0f00000123, c')
  MMA(bf16, 0x83ff83ff, 0x3c003c00, `0f00000000, 0f3f800001, 0fc2000003, c')
  MMA(bf16, 0x87ff87ff, 0x18001800, `0f00000000, 0f80000000, 0f00000123, 0f00800001')
  MMA(bf16, 0x81ff81ff, 0x5e005e00, `0f00000000, 0f7f7fffff, 0ffe000000, c')

  // Matrices in shared memory: values of moderate size in both f16 and bf16.
  mov.u32 base, tile;
  mad.lo.u32 address, thread, 4, base;
  FOR(`I', 32, `shf.l.wrap.b32 word, REG(input, I % 8), REG(input, (I + 3) % 8), I;
  lop3.b32 word, word, 0x87ff87ff, 0x38003800, 0xea;
  st.shared.b32 [address + I * THREADS * 4], word;
  ')
  fence.proxy.async.shared::cta;
  bar.sync 0;
  mad.lo.u32 address, thread, 48, base;
  CASE(`ldmatrix.sync.aligned.m8n8.x4.shared.b16 {sum0, sum1, sum2, sum3}, [address]; FOLD_SUMS')
  CASE(`ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {r, s}, [address]')
  CASE(`ld.shared.s8 r, [address + 1]; ld.shared.u16 s, [address + 6]')

  // wgmma: descriptors without a swizzle, then with 128, 64 and 32 bytes.
  shr.u32 word, base, 4;
  cvt.u64.u32 pair, word;
  add.u64 descriptor0, pair, (16 << 32) | (72 << 16);
  add.u64 descriptor1, pair, (1 << 62) | (64 << 32) | (128 << 16);
  add.u64 descriptor2, pair, (2 << 62) | (32 << 32) | (128 << 16);
  add.u64 descriptor3, pair, (3 << 62) | (16 << 32) | (128 << 16);
  FOR(`I', 4, `lop3.b32 tame`'I, input`'I, 0x8fff8fff, 0x30003000, 0xea; ')
  FOR(`MODE', 4, `add.u64 second, descriptor`'MODE, IF(MODE == 3, 256, 258);
  WGMMA(f16, descriptor`'MODE, second, `1, 1, 1, 0, 0')
  add.u64 second, descriptor`'MODE, 256;
  WGMMA(bf16, descriptor`'MODE, second, `1, -1, 1, 1, 1')')
  WGMMA(f16, `{tame0, tame1, tame2, tame3}', descriptor1, `0, 1, -1, 0')

  // stmatrix
  bar.sync 0;
  mad.lo.u32 address, thread, 16, base;
  stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [address], {a, b, c, d};
  bar.sync 0;
  CASE(`/* stmatrix */ ld.shared.v4.b32 {sum0, sum1, sum2, sum3}, [address]; FOLD_SUMS')

  // TMA with each swizzle; each block takes its box from another place, partly or wholly out of bounds.
  setp.eq.u32 leader, thread, 0;
  @leader mbarrier.init.shared.b64 [landed], 1;
  mov.u32 word, %ctaid.x;
  and.b32 x, word, 3;
  shr.u32 y, word, 2;
  mad.lo.s32 x, x, 64, -16;
  mad.lo.s32 y, y, 9, -3;
  mov.u32 address, box;
  mad.lo.u32 address, thread, 8, address;
  mov.u64 map, arguments;
  cvta.param.u64 map, map;
  FOR(`I', MAP_COUNT, `fence.proxy.async;
  bar.sync 0;
  @leader mbarrier.arrive.expect_tx.shared.b64 _, [landed], 1024;
  @leader cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [box], [map, {x, y}], [landed];
  add.u64 map, map, MAP_BYTES;
  {
  again:
    mbarrier.try_wait.parity.shared.b64 q, [landed], EVAL(I % 2);
    @!q bra again;
  }
  CASE(`/* tensor map 'I` */ ld.shared.b64 R, [address]')')
  ret;
}
