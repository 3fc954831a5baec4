m4_divert(-1)
// What the sm_100 kernels add to the control area, and their descriptors.

DEF(`STAGE_AREA_BYTES', SM100_SHARED_BYTES - CONTROL_BYTES)
DEF(`WARPS_READ_STAGES', 0)
DEF(`TAKES_MXFP8', 1)
DEF(`SUMS_FULL', FAMILY_AT)
DEF(`SUMS_FREE', SUMS_FULL + 8 * 2)
DEF(`OVERLAP_FREE', SUMS_FREE + 8 * 2)
DEF(`TMEM_ADDRESS', OVERLAP_FREE + 8)
ASSERT(TMEM_ADDRESS + 4 <= RECORD_FULL, `they fit')

// MEET_AT_TMEM: the multiplier's warp, which has allocated it, and the epilogue's set `tmem'.
m4_define(`MEET_AT_TMEM', `tcgen05.fence::before_thread_sync;
  bar.sync 1, EVAL(32 * (EPILOGUE_WARPS + 1));
  tcgen05.fence::after_thread_sync;
  ld.shared.u32 tmem, [control + TMEM_ADDRESS];')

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
DEF(`MMA_NEXT_SCALE', (1 << 4) | (1 << 29)) // byte of the word, for both operands
DEF(`MMA_BASE_MXFP8', (5 << 7) | (1 << 27)) // that kind has other numbers: E2M1 by E4M3
m4_divert(0)m4_dnl
