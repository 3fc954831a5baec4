m4_divert(-1)
// One kernel's stages. The room for scales is NVFP4's, and MXFP4 uses half of it, or a quarter beside MXFP8.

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
m4_divert(0)m4_dnl
