m4_divert(-1)
// What every product kernel has in common: the control area of shared memory, and the ways to wait in it.

DEF(`MAX_STAGES', 8)
DEF(`RECORDS', 4)
DEF(`STAGE_AREA_BYTES', SM100_SHARED_BYTES - 2048)

// Offsets from `control', which follows the stages. Barriers take 8 bytes.
DEF(`STAGE_FULL', 0)
DEF(`STAGE_FREE', STAGE_FULL + 8 * MAX_STAGES)
DEF(`SUMS_FULL', STAGE_FREE + 8 * MAX_STAGES)
DEF(`SUMS_FREE', SUMS_FULL + 8 * 2)
DEF(`OVERLAP_FREE', SUMS_FREE + 8 * 2)
DEF(`RECORD_FULL', OVERLAP_FREE + 8)
DEF(`RECORD_FREE', RECORD_FULL + 8 * RECORDS)
DEF(`TMEM_ADDRESS', RECORD_FREE + 8 * RECORDS)
DEF(`RECORD_RING', ROUND_UP(TMEM_ADDRESS + 4, 16))

// A record is a copy of its problem's facts, then the tile's own.
DEF(`RECORD_TOKEN', FACTS_BYTES)             // the first token
DEF(`RECORD_TOKENS', RECORD_TOKEN + 4)       // how many; 0 says that no tile is left
DEF(`RECORD_COLUMN', RECORD_TOKEN + 8)       // the first weight row
DEF(`RECORD_ENTRY', RECORD_TOKEN + 12)
DEF(`RECORD_FIRST_STEP', RECORD_TOKEN + 16)
DEF(`RECORD_END_STEP', RECORD_TOKEN + 20)
DEF(`RECORD_COLUMN_END', RECORD_TOKEN + 24)  // columns from here on are not stored
DEF(`RECORD_TOKEN_UNITS', RECORD_TOKEN + 28) // how many clusters read these weights
DEF(`RECORD_PROBLEM', RECORD_TOKEN + 32)     // a generic address
DEF(`RECORD_BYTES', RECORD_TOKEN + 48)
ASSERT(RECORD_RING + RECORDS * RECORD_BYTES <= SM100_SHARED_BYTES - STAGE_AREA_BYTES, `the control area fits')

// OPERAND(0 for tokens or 1 + product, FIELD): the field's offset in the facts.
m4_define(`OPERAND', `EVAL(FACTS_OPERANDS + ($1) * OPERAND_BYTES + OPERAND_$2)')

// WARP_ARRIVE(barrier): one arrival, after all that the warp has done.
m4_define(`WARP_ARRIVE', `bar.warp.sync -1;
  @first_lane mbarrier.arrive.shared::cta.b64 _, [$1];')

// TAKE_RECORD(label to go to when no tile is left): sets record, token, tokens, column and entry. Once the role has read
// the rest, it arrives on [record_barriers + RECORD_FREE].
m4_define(`TAKE_RECORD', `mad.lo.u32 record_barriers, record_index, 8, control;
  mad.lo.u32 record, record_index, RECORD_BYTES, control;
  add.u32 record, record, RECORD_RING;
  WAIT(record_barriers + RECORD_FULL, record_parity)
  NEXT_STAGE(record_index, record_parity, RECORDS)
  ld.shared.v4.u32 {token, tokens, column, entry}, [record + RECORD_TOKEN];
  setp.eq.u32 test, tokens, 0;
  @test bra $1;')

// CLEAR_SIGNS(words of scales, count): the ISA leaves an NVFP4 scale with its top bit set undefined.
m4_define(`CLEAR_SIGNS', `FOR(`SIGNS_AT', $2, `
  @nvfp4 and.b32 REG($1, SIGNS_AT), REG($1, SIGNS_AT), 0x7F7F7F7F;')')

// FIND_PROBLEMS(address, in_table): the generic address of the first problem, and whether it is in the workspace.
m4_define(`FIND_PROBLEMS', `{
    .reg .b64 block;
    mov.u64 block, arguments;
    cvta.param.u64 block, block;
    ld.param.u64 $1, [arguments + JOB_TABLE];
    setp.ne.u64 $2, $1, 0;
    @$2 cvta.global.u64 $1, $1;
    @!$2 add.u64 $1, block, JOB_PROBLEMS;
  }')

// Shared-memory descriptors, less the address. Bits 16-29 hold the step along K and bits 32-45 the step between groups
// of eight rows, both in units of 16 bytes; bit 46 is always set; bits 61-63 are 2 for the 128-byte swizzle.
m4_define(`DESCRIPTOR', `((($1) / 16 << 16) | (($2) / 16 << 32) | (1 << 46) | ($3 << 61))')
m4_define(`SWIZZLED_CODES', `DESCRIPTOR(0, 8 * 128, 2)')
m4_define(`SHUFFLED_CODES', `DESCRIPTOR(TILE_COLUMNS * 16, 8 * 16, 0)')
m4_define(`SCALE_TILE', `DESCRIPTOR(0, 8 * 16, 0)')

// The instruction descriptor: E2M1 for both operands (bits 7 and 10) and M = 128 (bit 27), and its other fields.
DEF(`MMA_BASE', (1 << 7) | (1 << 10) | (1 << 27))
DEF(`MMA_N_SHIFT', 17 - 3)
DEF(`MMA_E8M0', 1 << 23)
DEF(`MMA_UPPER_SCALES', (2 << 4) | (2 << 29))
m4_divert(0)m4_dnl
