/* The instruction set is tables of forms. To add an instruction, write a handler and add a row to its file's table.
 * ptxas has already checked the syntax, so a form need only refuse what its handler does not model. */
#ifndef SIM_FORMS_H
#define SIM_FORMS_H

#include "../machine/machine.h"

typedef struct form {
  const char *name;     /* the opcode, then the modifiers that must be present, in any order */
  uint64_t types;       /* what its first type may be */
  const char *optional; /* further modifiers, separated by spaces; # stands for a number, kept in `number` */
  handler *run;
  uint8_t flags;
} form;

#define OF(type) (UINT64_C(1) << (type))
#define UNTYPED OF(NO_TYPE)
#define ANY_TYPE (~UINT64_C(0))
#define WORDS (OF(B32) | OF(U32) | OF(S32))
#define INTEGERS (OF(S64 + 1) - OF(B8))
#define HALVES (OF(F16) | OF(F16X2) | OF(BF16) | OF(BF16X2))

#define SCOPES " cta cluster gpu sys "
#define ORDERS " weak relaxed acquire release acq_rel volatile "
#define SHARED_SPACES " shared shared::cta shared::cluster "
#define CACHE_HINTS                                                                                                    \
  " ca cg cs lu cv wb wt L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate"          \
  " L2::evict_normal L2::evict_first L2::evict_last L2::cache_hint L2::64B L2::128B L2::256B "

/* Each ends with a row of zeros. The first row that matches is taken. */
extern const form integer_forms[], float_forms[], half_forms[], compare_forms[], convert_forms[], move_forms[];
extern const form memory_forms[], control_forms[], collective_forms[], barrier_forms[], mbarrier_forms[];
extern const form copy_forms[], bulk_forms[], matrix_forms[], wgmma_forms[], tensor_memory_forms[], tensor_mma_forms[];

handler no_effect;

/* Defines a handler that sets each lane of the first operand to an expression of the 32-bit words a, b, c and d. */
#define WORDWISE(name, expression)                                                                                     \
  static void name(warp *w, const instruction *in) {                                                                   \
    const uint32_t *rows[] = {row(w, &in->operands[1]), row(w, &in->operands[2]), row(w, &in->operands[3]),            \
                              row(w, &in->operands[4])};                                                               \
    uint32_t result[LANES];                                                                                            \
    for (int lane = 0; lane < LANES; lane++) {                                                                         \
      __attribute__((unused)) uint32_t a = rows[0][lane], b = rows[1][lane], c = rows[2][lane], d = rows[3][lane];     \
      result[lane] = (uint32_t)(expression);                                                                           \
    }                                                                                                                  \
    put_words(w, &in->operands[0], result);                                                                            \
  }

#endif
