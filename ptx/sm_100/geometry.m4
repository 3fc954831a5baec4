m4_divert(-1)
// One kernel's sizes, from PRODUCTS, WIDTH and TEAM. The room for scales is NVFP4's, and MXFP4 uses half of it.

DEF(`MMA_K', 64)
DEF(`STEP_MMAS', STEP_K / MMA_K)
DEF(`ROW_BYTES', STEP_K / 2)
DEF(`STEP_WORDS', STEP_K / 16 / 4) // a word is four scales of one row
DEF(`SCALE_TILE_BYTES', 4 * PANEL_ROWS)
DEF(`PANEL_BYTES', STEP_WORDS * SCALE_TILE_BYTES)
DEF(`TOKEN_PANELS', CEIL_DIV(WIDTH, PANEL_ROWS))

DEF(`TOKEN_CTAS', IF(TEAM == TEAM_WEIGHTS, 2, 1))
DEF(`COLUMN_CTAS', IF(TEAM == TEAM_TOKENS, 2, 1))
DEF(`PAIRED', TOKEN_CTAS * COLUMN_CTAS == 2)

// A stage: each product's weight codes, the token codes, the token panels, then each product's weight panel.
DEF(`WEIGHT_BYTES', TILE_COLUMNS * ROW_BYTES)
DEF(`STAGE_TOKENS', PRODUCTS * WEIGHT_BYTES)
DEF(`STAGE_TOKEN_SCALES', STAGE_TOKENS + WIDTH * ROW_BYTES)
DEF(`STAGE_WEIGHT_SCALES', STAGE_TOKEN_SCALES + TOKEN_PANELS * PANEL_BYTES)
DEF(`STAGE_BYTES', STAGE_WEIGHT_SCALES + PRODUCTS * PANEL_BYTES)
DEF(`STAGES', MIN(MAX_STAGES, STAGE_AREA_BYTES / STAGE_BYTES))
ASSERT(STAGE_BYTES % 1024 == 0 && WIDTH / COLUMN_CTAS % 8 == 0, `every copy starts where the swizzle pattern does')
ASSERT(STAGES >= MAX_SCALE_TURNS, `a scale warp meets a barrier before its parity comes round again')

// Tensor memory: a span for each product, then slots for a step's scales. A span holds two buffers of WIDTH columns,
// SHIFT apart. Where two do not fit they overlap, and the epilogue reads the overlap first.
DEF(`TMEM_COLUMNS', 512)
DEF(`CHUNK', 16) // the tokens that an epilogue warp takes at once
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
