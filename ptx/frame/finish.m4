m4_divert(-1)
// Finish: from float32 sums to the values of c. Multipliers, bias, activation or gate, and addend.
//
// A thread finishes a patch of `rows' tokens by some lines, held as value<line * rows + row>. The lines are
//   ONE_SIDE       its neighbouring columns of b; the kernel is never gated
//   TWO_SIDES      those, then the same columns of b2, which mean nothing without a gate
//   PAIRED_SIDES   one column of b and of b2, or without a gate two neighbouring columns
// A gated result is left in the line of b. The plain case is SCALE; FINISH_FULLY does every case, and a family puts it
// out of the plain one's way.
DEF(`ONE_SIDE', 1)
DEF(`TWO_SIDES', 2)
DEF(`PAIRED_SIDES', 3)

// OPEN_FINISH(space, address of an fp4_finish_args, entry, rows, `how far token ROW is from the first', columns, sides,
//             `COLUMN_MACRO', `ROWS_MACRO'): describes the patch to the fragments below, and declares their registers.
//   COLUMN_MACRO(column, left)         sets the first column, and how many exist from there on; none if negative
//   ROWS_MACRO(row, kept, kept count)  sets the first row; the one `far' from it is kept if kept + far < kept count
m4_define(`OPEN_FINISH', `
  m4_define(`F_SPACE', `$1')m4_define(`F_AT', `$2')m4_define(`F_ENTRY', `$3')m4_define(`F_ROW_STEP', `$5')
  m4_define(`F_COLUMN_MACRO', `$8')m4_define(`F_ROWS_MACRO', `$9')
  DEF(`F_ROWS', $4) DEF(`F_COLUMNS', $6) DEF(`F_SIDES', MIN($7, 2)) DEF(`F_PAIRED', $7 == PAIRED_SIDES)
  DEF(`F_LINES', F_COLUMNS * F_SIDES) DEF(`F_OUTPUTS', F_ROWS * F_COLUMNS << F_PAIRED) DEF(`F_EARLY', 0)
  .reg .b32 finish_multiplier<2>, finish_global<3>, finish_bias<F_LINES>;
  .reg .b32 finish_of_row<F_ROWS>, finish_of_line<F_LINES>, finish_addend<F_OUTPUTS>;')

// FINISH_HAS(predicate, FINISH_ options): any of them.
m4_define(`FINISH_HAS', `HAS_BITS($1, F_SPACE, F_AT + FINISH_OPTIONS, $2)')

// FINISH_KIND(is plain, is gated, is f16, is f32), once the multipliers are loaded.
m4_define(`FINISH_KIND', `
  FINISH_HAS($1, FINISH_GATED | FINISH_SHAPED | F_EXTRAS)
  setp.num.and.f32 $1, finish_multiplier0, finish_multiplier0, !$1;
  FINISH_HAS($2, FINISH_GATED)
  FINISH_HAS($3, FINISH_F16)
  FINISH_HAS($4, FINISH_F32)')

// POINT_AT_REAL(address, FINISH_C or FINISH_ADDEND, row, column)
m4_define(`POINT_AT_REAL', `{
  .reg .pred point_wide;
  .reg .b32 point_bytes;
  ld`'F_SPACE.b64 $1, [F_AT + $2 + REALS_DATA];
  ADD_STRIDES($1, F_ENTRY, F_SPACE, F_AT + $2 + REALS_ENTRY_STRIDE)
  ADD_STRIDES($1, $3, F_SPACE, F_AT + $2 + REALS_STRIDE)
  FINISH_HAS(point_wide, FINISH_F32)
  selp.b32 point_bytes, 4, 2, point_wide;
  mad.wide.u32 $1, $4, point_bytes, $1;
  }')

// ---- What is fetched ----

DEF(`F_AT_ONCE', 8) // loads, unless they are fetched ahead: more would take the registers of the sums

m4_define(`F_SIDE', `F_AT + EVAL(FINISH_SIDES + ($1) * SIDE_BYTES)')

// F_IF(FINISH_ options, `what to do under any of them')
m4_define(`F_IF', `{
  .reg .pred f_chosen;
  FINISH_HAS(f_chosen, $1)
  @!f_chosen bra.uni f_skipped;
  {$2
  }
f_skipped:
  }')

// F_PLACE: declares and sets f_column, f_left and f_beside, which is how far the second side's column is from it.
m4_define(`F_PLACE', `
  .reg .pred f_gated;
  .reg .b32 f_column, f_left, f_beside;
  m4_indir(m4_defn(`F_COLUMN_MACRO'), f_column, f_left)
  FINISH_HAS(f_gated, FINISH_GATED)
  selp.b32 f_beside, 0, F_PAIRED, f_gated;')

// F_POINT_AT_LINE(address, wanted, line, SIDE_BIAS or SIDE_MULTIPLIERS)
m4_define(`F_POINT_AT_LINE', `{
  .reg .b32 f_far, f_stride;
  ld`'F_SPACE.b64 $1, [F_SIDE(($3) / F_COLUMNS) + $4 + REALS_DATA];
  setp.ne.u64 $2, $1, 0;
  mad.lo.u32 f_far, f_beside, EVAL(($3) / F_COLUMNS), EVAL(($3) % F_COLUMNS);
  setp.lt.and.s32 $2, f_far, f_left, $2;
  add.u32 f_far, f_far, f_column;
  ld`'F_SPACE.b32 f_stride, [F_SIDE(($3) / F_COLUMNS) + $4 + REALS_STRIDE];
  mad.wide.s32 $1, f_far, f_stride, $1;
  ADD_STRIDES($1, F_ENTRY, F_SPACE, F_SIDE(($3) / F_COLUMNS) + $4 + REALS_ENTRY_STRIDE)
  }')

// F_KEEPS(predicate, row)
m4_define(`F_KEEPS', `m4_pushdef(`ROW', EVAL($2))DEF(`F_FAR', F_ROW_STEP)m4_popdef(`ROW')
  add.u32 f_token, f_kept, F_FAR;
  setp.lt.u32 $1, f_token, f_kept_count;')

m4_define(`F_FETCH_GLOBALS', `FETCH_GLOBAL(finish_global2, F_SPACE, F_AT + FINISH_A_GLOBAL, F_ENTRY)
  FOR(`F_S', 2, `FETCH_GLOBAL(REG(finish_global, F_S), F_SPACE, F_SIDE(F_S) + SIDE_GLOBAL, F_ENTRY)')')

// A multiplier that is no normal float, or came by way of one that is not, is NaN, and FINISH_FULLY works it out anew.
m4_define(`F_JOIN_GLOBALS', `{
  .reg .pred f_normal;
  .reg .f32 f_of_a, f_globals, f_unscale, f_size;
  COMPLETE_GLOBAL(f_of_a, F_SPACE, F_AT + FINISH_A_GLOBAL, finish_global2)
  ld`'F_SPACE.f32 f_unscale, [F_AT + FINISH_UNSCALE];
  FOR(`F_S', 2, `
  COMPLETE_GLOBAL(f_globals, F_SPACE, F_SIDE(F_S) + SIDE_GLOBAL, REG(finish_global, F_S))
  mul.rn.f32 f_globals, f_globals, f_of_a;
  mul.rn.f32 REG(finish_multiplier, F_S), f_globals, f_unscale;
  abs.f32 f_size, f_globals;
  setp.ge.f32 f_normal, f_size, 0f00800000;
  abs.f32 f_size, REG(finish_multiplier, F_S);
  setp.lt.and.f32 f_normal, f_size, 0f7F800000, f_normal;
  selp.b32 REG(finish_multiplier, F_S), REG(finish_multiplier, F_S), 0x7FFFFFFF, f_normal;')
  }')

m4_define(`F_FETCH_BIASES', `F_IF(FINISH_BIASED, `
  .reg .pred f_is_f16, f_is_f32;
  F_PLACE
  FOR(`F_S', F_SIDES, `
  REAL_TYPE(f_is_f16, f_is_f32, F_SPACE, F_AT + FINISH_BIAS_TYPES + F_S)
  FETCH_REALS(finish_bias, F_S * F_COLUMNS, F_COLUMNS, f_is_f32,
    `F_POINT_AT_LINE(real_at, real_wanted, F_S * F_COLUMNS + REAL, SIDE_BIAS)')')')')

m4_define(`WIDEN_BIASES', `{
  .reg .pred f_is_f16, f_is_f32;
  FOR(`F_L', F_LINES, `
  REAL_TYPE(f_is_f16, f_is_f32, F_SPACE, F_AT + EVAL(FINISH_BIAS_TYPES + F_L / F_COLUMNS))
  WIDEN_REAL(REG(finish_bias, F_L), REG(finish_bias, F_L), f_is_f16, f_is_f32)')
  }')

m4_define(`F_FETCH_OF_LINES', `{
  .reg .pred f_wanted;
  .reg .b64 f_at;
  F_PLACE
  FOR(`F_L', F_LINES, `F_POINT_AT_LINE(f_at, f_wanted, F_L, SIDE_MULTIPLIERS)
  mov.b32 REG(finish_of_line, F_L), ONE;
  @f_wanted ld.global.f32 REG(finish_of_line, F_L), [f_at];')
  }')

// A kernel whose entry is 0 has no experts, and so gathers nothing.
m4_define(`F_WITH_ENTRIES', `m4_ifelse(F_ENTRY, 0, `', `$1')')

// F_FETCH_OF_ROWS(first, count)
m4_define(`F_FETCH_OF_ROWS', `{
  .reg .pred f_wanted, f_present;
  .reg .b32 f_row, f_kept, f_kept_count, f_token, f_stride, f_a_rows;
  .reg .b64 f_at, f_first, f_index;
  FOR(`F_NTH', $2, `
  mov.b32 REG(finish_of_row, $1 + F_NTH), ONE;')
  ld`'F_SPACE.b64 f_first, [F_AT + FINISH_A_MULTIPLIERS + REALS_DATA];
  setp.ne.u64 f_present, f_first, 0;
  @!f_present bra.uni f_fetched;
  m4_indir(m4_defn(`F_ROWS_MACRO'), f_row, f_kept, f_kept_count)
  ADD_STRIDES(f_first, F_ENTRY, F_SPACE, F_AT + FINISH_A_MULTIPLIERS + REALS_ENTRY_STRIDE)
  ld`'F_SPACE.b32 f_stride, [F_AT + FINISH_A_MULTIPLIERS + REALS_STRIDE];
  F_WITH_ENTRIES(`ld`'F_SPACE.b64 f_index, [F_AT + FINISH_ROW_INDEX];
  ld`'F_SPACE.b32 f_a_rows, [F_AT + FINISH_A_ROWS];')
  FOR(`F_NTH', $2, `F_KEEPS(f_wanted, $1 + F_NTH)
  add.u32 f_token, f_row, F_FAR;
  F_WITH_ENTRIES(`GATHER_BY(f_token, f_wanted, f_index, f_a_rows)')
  mad.wide.s32 f_at, f_token, f_stride, f_first;
  @f_wanted ld.global.f32 REG(finish_of_row, $1 + F_NTH), [f_at];')
f_fetched:
  }')

// F_FETCH_ADDEND(first value, count)
m4_define(`F_FETCH_ADDEND', `{
  .reg .pred f_is_f32;
  .reg .b32 f_row, f_kept, f_kept_count, f_token, f_bytes;
  .reg .b64 f_first, f_stride;
  F_PLACE
  m4_indir(m4_defn(`F_ROWS_MACRO'), f_row, f_kept, f_kept_count)
  POINT_AT_REAL(f_first, FINISH_ADDEND, f_row, f_column)
  ld`'F_SPACE.b64 f_stride, [F_AT + FINISH_ADDEND + REALS_STRIDE];
  FINISH_HAS(f_is_f32, FINISH_F32)
  selp.b32 f_bytes, 4, 2, f_is_f32;
  // A single gated value is read twice, which takes fewer instructions than telling its two loads apart.
  IF(F_PAIRED, `@f_gated IF(F_ROWS == 1, `mov.b32 f_bytes, 0', `min.s32 f_left, f_left, 1');')
  FETCH_REALS(finish_addend, $1, $2, f_is_f32, `DEF(`F_V', $1 + REAL) F_KEEPS(real_wanted, F_V % F_ROWS)
  setp.gt.and.s32 real_wanted, f_left, EVAL(F_V / F_ROWS), real_wanted;
  mad.lo.u64 real_at, f_stride, F_FAR, f_first;
  mad.wide.u32 real_at, f_bytes, EVAL(F_V / F_ROWS), real_at;')
  }')

m4_define(`F_EXTRAS', `FINISH_MULTIPLIES_ROWS | FINISH_ADDS')

m4_define(`CLEAR_OF_ROWS', `FOR(`F_R', F_ROWS, `
  mov.b32 REG(finish_of_row, F_R), ONE;')')

m4_define(`F_CLEAR_EXTRAS', `DEF(`F_EARLY', 1)
  FOR(`F_L', F_LINES, `
  mov.b32 REG(finish_of_line, F_L), ONE;')
  CLEAR(finish_addend, 0, F_OUTPUTS)')

// F_FETCH_EXTRAS(optionally a predicate, without which the rows keep their multipliers)
m4_define(`F_FETCH_EXTRAS', `
  F_IF(FINISH_MULTIPLIES_ROWS, `F_FETCH_OF_LINES
  m4_ifelse($1, `', `', `@!$1 bra.uni f_skipped;')
  F_FETCH_OF_ROWS(0, F_ROWS)')
  F_IF(FINISH_ADDS, `F_FETCH_ADDEND(0, F_OUTPUTS)')')

// LOAD_FACTORS(`what to do before reading memory', whether to fetch ahead): the multipliers and the biases. A kernel
// with registers to spare and no time fetches ahead the rest too, which FINISH_FULLY would else wait for.
m4_define(`LOAD_FACTORS', `
  ld`'F_SPACE.v2.f32 {finish_multiplier0, finish_multiplier1}, [F_AT + FINISH_MULTIPLIERS];
  CLEAR(finish_bias, 0, F_LINES)
  IF($2, `CLEAR_OF_ROWS F_CLEAR_EXTRAS')
  F_IF(FINISH_LOADS_GLOBALS | FINISH_BIASED IF($2, `| F_EXTRAS'), `$1
  F_FETCH_BIASES
  IF($2, `F_FETCH_EXTRAS')
  F_FETCH_GLOBALS
  F_JOIN_GLOBALS
  WIDEN_BIASES')')

// The same in steps, since loads return in order: what is asked for after many weights would wait for them all.
// FETCH_MULTIPLIERS needs no wait until JOIN_MULTIPLIERS, and FETCH_BIASES none until WIDEN_BIASES. Nor does
// FETCH_AHEAD, for each of many patches of the same rows, after one CLEAR_OF_ROWS.
m4_define(`FETCH_MULTIPLIERS', `CLEAR(finish_global, 0, 3) F_IF(FINISH_LOADS_GLOBALS, `F_FETCH_GLOBALS')')

m4_define(`JOIN_MULTIPLIERS', `
  ld`'F_SPACE.v2.f32 {finish_multiplier0, finish_multiplier1}, [F_AT + FINISH_MULTIPLIERS];
  F_IF(FINISH_LOADS_GLOBALS, `F_JOIN_GLOBALS')')

m4_define(`FETCH_BIASES', `CLEAR(finish_bias, 0, F_LINES) F_FETCH_BIASES')

// FETCH_AHEAD(whether the warp has a patch, whether it is the first)
m4_define(`FETCH_AHEAD', `
  CLEAR(finish_bias, 0, F_LINES)
  F_CLEAR_EXTRAS
  F_IF(FINISH_BIASED | F_EXTRAS, `@!$1 bra.uni f_skipped;
  F_FETCH_BIASES
  F_FETCH_EXTRAS($2)')')

// ---- What is computed ----

// SCALE(values): the plain case.
m4_define(`SCALE', `FOR(`F_V', F_LINES * F_ROWS, `
  fma.rn.f32 REG($1, F_V), REG($1, F_V), REG(finish_multiplier, F_V / F_ROWS / F_COLUMNS), REG(finish_bias, F_V / F_ROWS);')')

// PLAIN_FACTORS(multipliers, biases, predicate): for each line, what SCALE applies where it holds, and else 1 and 0.
m4_define(`PLAIN_FACTORS', `FOR(`F_L', F_LINES, `
  selp.b32 REG($1, F_L), REG(finish_multiplier, F_L / F_COLUMNS), ONE, $3;
  selp.b32 REG($2, F_L), REG(finish_bias, F_L), 0, $3;')')

// F_FOLD(root, rest, factor): multiplies root * rest by the factor. The root is a power of two with half the exponent,
// so that sum * root lies between the sum and the result, however far the factors are from 1.
m4_define(`F_FOLD', `{
  .reg .b32 f_power, f_inverse;
  shr.u32 f_power, $3, 1;
  and.b32 f_power, f_power, 0x3F800000;
  add.u32 f_power, f_power, 0x20000000;
  sub.u32 f_inverse, 0x7F000000, f_power;
  mul.rn.f32 f_inverse, f_inverse, $3;
  mul.rn.f32 $1, $1, f_power;
  mul.rn.f32 $2, $2, f_inverse;
  }')

m4_define(`F_SCALE_CAREFULLY', `{
  .reg .pred f_near;
  .reg .b32 f_factor, f_root<F_LINES>, f_rest<F_LINES>, f_row_root, f_row_rest, f_by;
  IF(!F_EARLY, `F_FETCH_OF_LINES')
  FOR(`F_S', F_SIDES, `DEF(`F_L', F_S * F_COLUMNS)
  mov.b32 REG(f_root, F_L), ONE;
  mov.b32 REG(f_rest, F_L), ONE;
  mov.b32 f_factor, REG(finish_multiplier, F_S);
  setp.num.f32 f_near, f_factor, f_factor;
  @f_near bra.uni REG(f_last_factor, F_S);
  ld`'F_SPACE.f32 REG(f_root, F_L), [F_AT + FINISH_UNSCALE];
  LOAD_GLOBAL(f_factor, F_SPACE, F_AT + FINISH_A_GLOBAL, F_ENTRY)
  F_FOLD(REG(f_root, F_L), REG(f_rest, F_L), f_factor)
  LOAD_GLOBAL(f_factor, F_SPACE, F_SIDE(F_S) + SIDE_GLOBAL, F_ENTRY)
REG(f_last_factor, F_S):
  F_FOLD(REG(f_root, F_L), REG(f_rest, F_L), f_factor)
  FOR(`F_C', F_COLUMNS - 1, `COPY(f_root, F_L + 1 + F_C, f_root, F_L, 1) COPY(f_rest, F_L + 1 + F_C, f_rest, F_L, 1)')')
  FOR(`F_L', F_LINES, `F_FOLD(REG(f_root, F_L), REG(f_rest, F_L), REG(finish_of_line, F_L))')
  FOR(`F_R', F_ROWS, `IF(!F_EARLY && F_R % F_AT_ONCE == 0, `F_FETCH_OF_ROWS(F_R, MIN(F_ROWS, F_AT_ONCE))')
  mov.b32 f_row_root, ONE;
  mov.b32 f_row_rest, ONE;
  F_FOLD(f_row_root, f_row_rest, REG(finish_of_row, F_R))
  FOR(`F_L', F_LINES, `DEF(`F_V', F_L * F_ROWS + F_R)
  mul.rn.f32 f_by, f_row_root, REG(f_root, F_L);
  mul.rn.f32 REG($1, F_V), REG($1, F_V), f_by;
  mul.rn.f32 f_by, f_row_rest, REG(f_rest, F_L);
  fma.rn.f32 REG($1, F_V), REG($1, F_V), f_by, REG(finish_bias, F_L);')')
  }')

// Of one row that was fetched ahead. Where the factors' products are all normal, they need no more care.
m4_define(`F_SCALE_QUICKLY', `{
  .reg .pred f_normal;
  .reg .f32 f_size, f_by<F_LINES>;
  mov.pred f_normal, 1;
  FOR(`F_L', F_LINES, `FOR(`F_STEP', 2, `
  mul.rn.f32 REG(f_by, F_L), IF(F_STEP, `REG(f_by, F_L), finish_of_row0',
    `REG(finish_multiplier, F_L / F_COLUMNS), REG(finish_of_line, F_L)');
  abs.f32 f_size, REG(f_by, F_L);
  setp.ge.and.f32 f_normal, f_size, 0f00800000, f_normal;')
  setp.lt.and.f32 f_normal, f_size, 0f7F800000, f_normal;')
  FOR(`F_L', F_LINES, `
  @f_normal fma.rn.f32 REG($1, F_L), REG($1, F_L), REG(f_by, F_L), REG(finish_bias, F_L);')
  @!f_normal bra f_carefully;
  }')

// Two paired columns take turns in the first line, so that the activations' code stands once.
m4_define(`F_SHAPE', `{
  .reg .pred f_again;
  .reg .b32 f_held, f_turns;
  mov.b32 f_turns, 0;
f_next_line:
  .pragma "nounroll";
  ACTIVATE($1, F_ROWS * F_COLUMNS, F_SPACE, F_AT)
  IF(F_PAIRED, `@f_is_gated bra.uni f_up;
  EACH_GATED($1, F_ROWS, `mov.b32 f_held, GATE_X;
  mov.b32 GATE_X, GATE_U;
  mov.b32 GATE_U, f_held;')
  xor.b32 f_turns, f_turns, 1;
  setp.ne.u32 f_again, f_turns, 0;
  @f_again bra.uni f_next_line;')
  IF(F_SIDES == 2, `@!f_is_gated bra.uni f_shaped;
f_up:
  TIMES_UP($1, F_ROWS * F_COLUMNS, F_SPACE, F_AT)
f_shaped:')
  }')

m4_define(`F_ADD_ADDEND', `
  .reg .pred f_half, f_single;
  .reg .f32 f_term;
  FINISH_HAS(f_half, FINISH_F16)
  FINISH_HAS(f_single, FINISH_F32)
  FOR(`F_TERM', F_OUTPUTS, `IF(!F_EARLY && F_TERM % F_AT_ONCE == 0, `F_FETCH_ADDEND(F_TERM, MIN(F_OUTPUTS, F_AT_ONCE))')
  WIDEN_REAL(f_term, REG(finish_addend, F_TERM), f_half, f_single)
  add.rn.f32 REG($1, F_TERM), REG($1, F_TERM), f_term;')')

// FINISH_FULLY(values, label to go on at, label to go on at if gated)
m4_define(`FINISH_FULLY', `{
  .reg .pred f_is_gated, f_has;
  FINISH_HAS(f_is_gated, FINISH_GATED)
  IF(F_EARLY && F_ROWS == 1, `FINISH_HAS(f_has, FINISH_MULTIPLIES_ROWS | FINISH_GATED | FINISH_SHAPED)
  setp.nan.or.f32 f_has, finish_multiplier0, finish_multiplier1, f_has;
  @f_has bra.uni f_quickly;
  SCALE($1)
  {F_ADD_ADDEND($1)}
  bra.uni $2;
f_quickly:
  F_SCALE_QUICKLY($1)
f_scaled:
  FINISH_HAS(f_has, FINISH_GATED | FINISH_SHAPED)
  @!f_has bra.uni f_add;', `FINISH_HAS(f_has, FINISH_MULTIPLIES_ROWS)
  setp.nan.or.f32 f_has, finish_multiplier0, finish_multiplier1, f_has;
  @f_has bra.uni f_carefully;
  SCALE($1)
f_scaled:')
  IF(F_SIDES == 2, `FINISH_HAS(f_has, FINISH_SHAPED | FINISH_ADDS)
  or.pred f_has, f_has, !f_is_gated;
  @f_has bra.uni f_rare;
  SWIGLU($1, F_ROWS * F_COLUMNS, F_SPACE, F_AT)
  bra.uni $3;
f_rare:')
  F_IF(FINISH_GATED | FINISH_SHAPED, `F_SHAPE($1)')
f_add:
  F_IF(FINISH_ADDS, `F_ADD_ADDEND($1)')
  @f_is_gated bra.uni $3;
  bra.uni $2;
f_carefully:
  F_SCALE_CAREFULLY($1)
  bra.uni f_scaled;
  }')
m4_divert(0)m4_dnl
