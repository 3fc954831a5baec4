/* PTX, decoded once into a form that a warp can run. */
#ifndef SIM_PROGRAM_H
#define SIM_PROGRAM_H

#include "../base/arena.h"
#include "../base/settings.h"

enum { LANES = 32 };

// clang-format off
/* Name, spelling, bits. */
#define PTX_TYPES(X)                                                                                                   \
  X(PRED, "pred", 1) X(B8, "b8", 8) X(B16, "b16", 16) X(B32, "b32", 32) X(B64, "b64", 64) X(U8, "u8", 8)               \
  X(U16, "u16", 16) X(U32, "u32", 32) X(U64, "u64", 64) X(S8, "s8", 8) X(S16, "s16", 16) X(S32, "s32", 32)             \
  X(S64, "s64", 64) X(F16, "f16", 16) X(F16X2, "f16x2", 32) X(BF16, "bf16", 16) X(BF16X2, "bf16x2", 32)                \
  X(F32, "f32", 32) X(F32X2, "f32x2", 64) X(F64, "f64", 64) X(U16X2, "u16x2", 32) X(S16X2, "s16x2", 32)                \
  X(E4M3X2, "e4m3x2", 16) X(E5M2X2, "e5m2x2", 16) X(E2M1X2, "e2m1x2", 8) X(UE8M0X2, "ue8m0x2", 16) X(E2M1, "e2m1", 4)  \
  X(UE8M0, "ue8m0", 8) X(UE4M3, "ue4m3", 8) X(E4M3, "e4m3", 8) X(E5M2, "e5m2", 8)

/* The modifiers that handlers ask about. Others need only be listed in a form (isa/forms.h). */
#define PTX_MODIFIERS(X)                                                                                               \
  X(RN, "rn") X(RZ, "rz") X(RM, "rm") X(RP, "rp") X(RNI, "rni") X(RZI, "rzi") X(RMI, "rmi") X(RPI, "rpi")              \
  X(FTZ, "ftz") X(SAT, "sat") X(SATFINITE, "satfinite") X(RELU, "relu") X(KEEP_NAN, "NaN") X(ABS, "abs")               \
  X(XORSIGN, "xorsign") X(LO, "lo") X(HI, "hi") X(CC, "cc") X(CLAMP, "clamp") X(SHIFTAMT, "shiftamt") X(EQ, "eq")      \
  X(NE, "ne") X(LT, "lt") X(LE, "le") X(GT, "gt") X(GE, "ge") X(LS, "ls") X(HS, "hs") X(EQU, "equ") X(NEU, "neu")      \
  X(LTU, "ltu") X(LEU, "leu") X(GTU, "gtu") X(GEU, "geu") X(NUM, "num") X(UNORDERED, "nan") X(AND, "and") X(OR, "or")  \
  X(XOR, "xor") X(ADD, "add") X(MIN, "min") X(MAX, "max") X(INC, "inc") X(DEC, "dec") X(EXCH, "exch") X(CAS, "cas")    \
  X(POPC, "popc") X(UNI, "uni") X(ALL, "all") X(ANY, "any") X(UP, "up") X(DOWN, "down") X(BFLY, "bfly") X(TO, "to")    \
  X(NC, "nc") X(VOLATILE, "volatile") X(RELAXED, "relaxed") X(ACQUIRE, "acquire") X(RELEASE, "release")                \
  X(TRANS, "trans") X(ARRIVE, "arrive") X(RED, "red") X(PARITY, "parity") X(EXPECT_TX, "expect_tx") X(NOINC, "noinc")  \
  X(CACHE_HINT, "L2::cache_hint") X(MULTICAST, "multicast::cluster") X(BLOCK16, "block16")                             \
  X(SCALE_4X, "scale_vec::4X") X(DROP, "arrive_drop") X(SHAPE_16X128, "16x128b") X(SHAPE_16X256, "16x256b") \
  X(IN_BYTES, "kind::mxf8f6f4")
// clang-format on

#define AS_ENUMERATOR(name, ...) name,
typedef enum ptx_type { NO_TYPE, PTX_TYPES(AS_ENUMERATOR) TYPE_COUNT } ptx_type;
typedef enum modifier { PTX_MODIFIERS(AS_ENUMERATOR) MODIFIER_COUNT } modifier;

typedef enum state_space { GENERIC, GLOBAL, SHARED, SHARED_CLUSTER, LOCAL, PARAM, CONSTANT } state_space;

typedef enum operand_kind { ABSENT, REGISTER, IMMEDIATE, SINK, VECTOR, ADDRESS, LABEL } operand_kind;

/* Values lie in rows of one 32-bit word per lane. A 64-bit value takes two rows, low then high; a predicate is the
 * first word of a row, a bit per lane. The bits above a narrower value are arbitrary. */
typedef enum row_bank { CONSTANT_BANK, WARP_BANK } row_bank;

typedef struct operand {
  uint8_t kind;
  uint8_t bank;
  uint8_t bits;
  uint8_t space; /* of the variable that it names, if any */
  bool negated;
  uint16_t count; /* of a vector's elements, or of a tensor address's coordinates */
  uint32_t row;
  int64_t value; /* an immediate, an address's offset or a label's instruction */
  struct operand *elements;
} operand;

enum instruction_flag {
  ALIGNED = 1,         /* the whole warp executes it together */
  MEMBERS = 2,         /* the lanes in its last operand execute it together */
  ASYNC_REGISTERS = 4, /* it goes on using its vector operands after it is issued */
  WATCHED = 8,         /* it names a register that some asynchronous instruction uses */
};

struct warp;
struct instruction;
typedef void handler(struct warp *w, const struct instruction *in);

typedef struct instruction {
  handler *run;
  operand *operands; /* at least five; the missing ones are ABSENT and read as zero */
  uint32_t guard;    /* a predicate's row, or 0 */
  bool guard_negated;
  uint8_t flags;
  uint8_t operand_count;
  uint8_t type[5];
  uint8_t space[2];
  uint16_t number[3]; /* from modifiers such as .v4 and .m16n8k16 */
  uint64_t modifiers[2];
  operand *second; /* the q of p|q, or NULL */
  const char *opcode;
  int line;
} instruction;

_Static_assert(MODIFIER_COUNT <= 128 && TYPE_COUNT <= 64, "bit sets");

/* A row that is filled when a warp starts: a special register, or the address of a shared variable. */
typedef struct preset {
  int source;
  uint32_t row;
  uint32_t addend;
} preset;

typedef struct variable {
  const char *name;
  state_space space;
  bool external;
  uint32_t alignment;
  uint32_t bytes;
  uint64_t address;
  uint8_t *initial; /* or NULL */
} variable;

typedef struct kernel {
  struct ptx_module *module;
  const char *name;
  const char *source; /* from the parameter list on */
  int line;
  bool decoded;

  int register_count; /* this and static_shared come from the cubin */
  uint32_t static_shared;
  uint32_t dynamic_shared_limit;
  bool large_clusters;

  variable *parameters;
  uint32_t parameter_count;
  uint32_t parameter_begin;
  uint32_t parameter_end;
  uint32_t max_threads;
  uint32_t required_block[3];
  uint32_t required_cluster[3];
  bool needs_cluster;

  instruction *code;
  uint32_t instruction_count;
  uint32_t *constants;
  uint32_t constant_count;
  uint32_t row_count;
  bool *watched; /* by row; NULL if no instruction is asynchronous */
  preset *presets;
  uint32_t preset_count;
  uint32_t shared_end; /* of the static variables */
  uint32_t dynamic_alignment;
  uint32_t local_bytes;
} kernel;

typedef struct ptx_module {
  arena storage;
  const char *path;
  int target;         /* 90 for sm_90a */
  char target_suffix; /* 'a', 'f' or 0 */
  kernel *kernels;
  uint32_t kernel_count;
  variable *variables;
  uint32_t variable_count;
  uint8_t *constant_bank;
  uint32_t constant_bytes;
} ptx_module;

/* Both print what is wrong and return false on failure. A module's kernels are only located, until one is launched. */
bool parse_module(ptx_module *module, char *text);
bool decode_kernel(kernel *k);

extern const uint8_t type_bits[TYPE_COUNT];
ptx_type find_type(const char *name, size_t length);

/* Fills in the handler, types and modifiers for in->opcode. False if no form matches. */
bool decode_opcode(instruction *in);

/* Sources of presets: these two, then the special registers. */
enum { STATIC_SHARED_BASE, DYNAMIC_SHARED_BASE };
int find_special_register(const char *name, size_t length); /* or -1 */

static inline bool has(const instruction *in, modifier which) {
  return in->modifiers[which / 64] >> (which % 64) & 1;
}

static inline bool is_signed(ptx_type type) {
  return type >= S8 && type <= S64;
}

static inline bool is_integer(ptx_type type) {
  return type >= B8 && type <= S64;
}

#endif
