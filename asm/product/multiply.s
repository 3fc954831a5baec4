// Turns fetched fragments into MFMA operands, and multiplies them.
//
//   activations      weights   instruction               operands
//   MXFP4, TO_MXFP4  MXFP4     scaled FP4, 16x16x128     one chunk and a scale
//   MXFP8            MXFP4     the same, FP4 by FP8      two chunks of activations, 64 columns apart
//   NVFP4, F16       not MX    F16, 16x16x32             four chunks
//   BF16             any       BF16, 16x16x32            four chunks
//   F16              MX        BF16, 16x16x32            four chunks of weights, eight of split activations
//
// A chunk is four registers. The 16-bit instructions meet the values of a run in another order than K's, which is
// harmless since both sides use the same. The weights are the instruction's first operand, so that a lane's four sums
// are neighbours in a row of c: row lane % 16, columns 4 * (lane / 16) on.

#define SUMS(row_fragment, column_fragment) (sums+4*(COLUMN_FRAGMENTS*(row_fragment)+(column_fragment)))

.macro describe_arithmetic
  .set IN_FP8, A_TYPE == TYPE_MXFP8
  .set SCALED, A_TYPE == TYPE_MXFP4 || A_TYPE == TYPE_TO_MXFP4 || IN_FP8
  .set OPERAND_CHUNKS, 1 + (IN_FP8 & 1)
  .set SPLIT, A_TYPE == TYPE_F16 && (B_TYPE == TYPE_MXFP4 || B_TYPE == TYPE_MXFP8)
  .set IN_BF16, A_TYPE == TYPE_BF16 || SPLIT
  .set A_NEEDS_WORK, A_TYPE == TYPE_TO_MXFP4 || A_TYPE == TYPE_NVFP4 || SPLIT
  .if SCALED
    .set A_CHUNKS, OPERAND_CHUNKS
    .set A_READY_SIZE, 6
    .set B_READY_SIZE, 6
  .else
    .set A_CHUNKS, 4
    .if SPLIT
      .set A_CHUNKS, 8
    .endif
    .set A_READY_SIZE, 4 * A_CHUNKS
    .set B_READY_SIZE, 16
  .endif
.endm

// Sets the symbol A_ready to a fetched fragment as an operand, in new registers where it has to be converted.
.macro prepare_activations fetched
  .if A_NEEDS_WORK
    vgpr A_ready, A_READY_SIZE
  .else
    .set A_ready, \fetched
  .endif
  .if A_TYPE == TYPE_TO_MXFP4
    sgpr usable, 2
    quantize_mx A_ready, A_ready+4, usable, \fetched, carry, one, source_type
  .elseif A_TYPE == TYPE_NVFP4
    expand_nv_to_f16 A_ready, \fetched, one
  .elseif SPLIT
    split_f16 A_ready, \fetched
  .endif
.endm

.macro prepare_weights fragment, buffer
  .set weights_from, B_fetched + B_SIZE * (B_FETCHES * \buffer + \fragment)
  .set weights_to, B_ready + B_READY_SIZE * \fragment
  .if SCALED
    v_mov_b64 V2(weights_to), V2(weights_from)
    v_mov_b64 V2(weights_to+2), V2(weights_from+2)
    v_mov_b32 v[weights_to+4], v[weights_from+4]
  .elseif B_WORDS == 16
    each 8, move_pair, weights_to, weights_from
  .elseif B_WORDS == 8
    expand_fp8 weights_to, weights_from, B_SCALES, IN_BF16
  .elseif B_TYPE == TYPE_MXFP4
    expand_mx_to_bf16 weights_to, weights_from, one
  .elseif IN_BF16
    expand_nv_to_bf16 weights_to, weights_from, one
  .else
    expand_nv_to_f16 weights_to, weights_from, one
  .endif
.endm

// Multiplies chunk number `chunk` of a row fragment, which lies in `values`, with a fragment of B_ready. A scale is
// byte `byte` of its register. Two wait states must have passed since an operand was computed.
.macro multiply column_fragment, row_fragment, chunk, values, scale, byte
  .set sum_at, SUMS(\row_fragment,\column_fragment)
  .set weights_at, B_ready + B_READY_SIZE * \column_fragment + 4 * (\chunk % 4)
  .if IN_FP8
    v_mfma_scale_f32_16x16x128_f8f6f4 V4(sum_at), V4(weights_at), V8(\values), V4(sum_at), v[weights_at+4], v[\scale] \
        op_sel:[0,(\byte)&1,0] op_sel_hi:[0,(\byte)>>1,0] cbsz:4 blgp:0
  .elseif SCALED
    v_mfma_scale_f32_16x16x128_f8f6f4 V4(sum_at), V4(weights_at), V4(\values), V4(sum_at), v[weights_at+4], v[\scale] \
        op_sel:[0,(\byte)&1,0] op_sel_hi:[0,(\byte)>>1,0] cbsz:4 blgp:4
  .elseif IN_BF16
    v_mfma_f32_16x16x32_bf16 V4(sum_at), V4(weights_at), V4(\values), V4(sum_at)
  .else
    v_mfma_f32_16x16x32_f16 V4(sum_at), V4(weights_at), V4(\values), V4(sum_at)
  .endif
.endm

// Ends the loop: its loads have landed, its sums can be read, and its registers are free.
.macro end_multiplying
  s_waitcnt vmcnt(0) lgkmcnt(0)
  s_nop 11
  end_scope loop
.endm
