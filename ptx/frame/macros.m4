m4_divert(-1)
m4_changecom(`//')
// Repetition and constants for every kernel. Macros are not expanded inside comments.

// EVAL(expression): its value. Arithmetic is signed and 32 bits wide.
m4_define(`EVAL', `m4_eval(`$1')')

// DEF(NAME, expression): NAME stands for the value from here on. It may not be one of the header's.
m4_define(`DEF', `m4_ifdef(`IN_HEADER_$1', `ASSERT(0, ``$1' is in the header')')m4_define(`$1', m4_eval(`$2'))')

// IF(expression, `then', `otherwise')
m4_define(`IF', `m4_ifelse(m4_eval(`$1'), 0, `$3', `$2')')

// ASSERT(expression, `what must hold')
m4_define(`ASSERT', `IF(`$1', `', `m4_errprint(m4___file__:m4___line__`: assertion failed: $2
')m4_m4exit(1)')')

// FOR(`I', count, `body'): the body for I = 0 .. count - 1.
m4_define(`FOR', `m4_pushdef(`$1')FOR_FROM(`$1', 0, m4_eval(`$2'), `$3')m4_popdef(`$1')')
m4_define(`FOR_FROM', `m4_ifelse(m4_eval($2 < $3), 1, `m4_define(`$1', $2)$4`'FOR_FROM(`$1', m4_incr($2), $3, `$4')')')

// REG(sum, 2 * 3): sum6.
m4_define(`REG', `$1`'m4_eval(`$2')')

// REGS(sum, first, count): {sum4, sum5, ...}. The commas are quoted for one pass only: use it directly in an instruction.
m4_define(`REGS', `{FOR(`REGS_AT', `$3', `m4_ifelse(REGS_AT, 0, `', `, ')REG(`$1', ($2) + REGS_AT)')}')

// KEEP_WHOLE(shared address of whole words): changes nothing, but keeps ptxas from splitting off a uniform part, which
// it gets wrong in a copy with a cache policy.
m4_define(`KEEP_WHOLE', `and.b32 $1, $1, -4;')

m4_define(`CEIL_DIV', `m4_eval(((`$1') + (`$2') - 1) / (`$2'))')
m4_define(`ROUND_UP', `m4_eval(((`$1') + (`$2') - 1) / (`$2') * (`$2'))')
m4_define(`LOG2', `IF(($1) <= 1, 0, `m4_incr(LOG2(($1) / 2))')')
m4_define(`MIN', `m4_eval(IF((`$1') < (`$2'), `$1', `$2'))')
m4_define(`MAX', `m4_eval(IF((`$1') > (`$2'), `$1', `$2'))')
m4_divert(0)m4_dnl
.version IF(SM == 110, 9.0, 8.8)
.target ARCH
.address_size 64
