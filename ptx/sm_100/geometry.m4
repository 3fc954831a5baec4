m4_divert(-1)
// One kernel's tensor memory.

// A span for each product, then slots for a step's scales. A span holds two buffers of WIDTH columns,
// SHIFT apart. Where two do not fit they overlap, and the epilogue reads the overlap first.
DEF(`TMEM_COLUMNS', 512)
DEF(`CHUNK', 16 / PRODUCTS) // the tokens that an epilogue warp takes at once
DEF(`SUMS_ALIGNMENT', 32) // the ISA names none, and CUTLASS keeps this one
DEF(`WORD_COLUMNS', 4 * (TOKEN_PANELS + PRODUCTS))
DEF(`SLOT_COLUMNS', STEP_WORDS * WORD_COLUMNS)
DEF(`SHIFT', IF(TEAM == TEAM_SPLIT, 0,
                `MIN(WIDTH, ((TMEM_COLUMNS - 2 * SLOT_COLUMNS) / PRODUCTS - WIDTH) / SUMS_ALIGNMENT * SUMS_ALIGNMENT)'))
DEF(`SPAN', WIDTH + SHIFT)
DEF(`OVERLAP', IF(TEAM == TEAM_SPLIT, 0, WIDTH - SHIFT))
DEF(`SLOTS', MIN(STAGES, (TMEM_COLUMNS - PRODUCTS * SPAN) / SLOT_COLUMNS))
DEF(`SLOT_WEIGHTS', STEP_WORDS * 4 * TOKEN_PANELS)
ASSERT(SLOTS >= 2, `scales are copied while the last step runs')
ASSERT(OVERLAP == 0 || OVERLAP >= 2 * CHUNK, `every epilogue warp has a part of the overlap')
ASSERT(TEAM != TEAM_SPLIT || PRODUCTS * WIDTH * TILE_COLUMNS * 4 <= STAGE_AREA_BYTES, `partial sums fit in the stages')
m4_divert(0)m4_dnl
