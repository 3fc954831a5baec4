/* Runs the cases of directed.def or compiled.def on seeded inputs, and compares each lane's result.
 * Expected values use the library's conversions and libm, not the simulator's. */
#include "api/numbers.h"
#include "tests/core/support/random.h"
#include "workshop.h"

#include <math.h>

#define WAVES 256
#define WORDS (4 * LANES)

#define NOP "s_nop 4;"
#define WAIT "s_waitcnt 0;"
#define SCALAR_RESULT "s_cselect_b32 s21, 1, 0; v_mov_b64 v[6:7], s[20:21]"

typedef enum input_kind {
  BITS,   /* integers, often at the edges */
  FLOATS, /* any float; every NaN result counts as the same */
  TAME,   /* floats of magnitude 2^-7 to 2^9 */
  ROUGH,  /* the same, and the result may be one unit off */
  TIES,   /* multiples of 1/4 up to 8 */
  HALVES  /* pairs of finite f16 */
} input_kind;

typedef struct lane_case {
  int line;
  input_kind inputs;
  const char *type, *text, *directives;
} lane_case;

static uint64_t pair(uint32_t low, uint32_t high) {
  return low | (uint64_t)high << 32;
}

static uint32_t ones(uint64_t value) {
  return (uint32_t)__builtin_popcountll(value);
}

static double middle(double x, double y, double z) {
  return fmax(fmin(x, y), fmin(fmax(x, y), z));
}

static uint32_t with_byte(uint32_t word, int index, uint32_t byte) {
  return (word & ~(0xffU << 8 * index)) | (byte & 0xff) << 8 * index;
}

static float flushed(float value) {
  return fpclassify(value) == FP_SUBNORMAL ? value * 0 : value;
}

static bool signals(uint32_t word) {
  return isnan(fp4_bits_float(word)) && !(word & 0x400000);
}

/* Less, equal, less or equal, greater, different, and greater or equal, from the highest bit down. */
static uint32_t orderings(long double left, long double right) {
  return left < right ? 052 : left == right ? 031 : left > right ? 007 : 0;
}

/* Those, then ordered and unordered, then the opposites of the six in reverse. */
static uint32_t float_orderings(float left, float right) {
  return orderings(left, right) << 8 | (isunordered(left, right) ? 1 : 2) << 6 |
         (~reverse_bits(orderings(left, right)) >> 26);
}

/* The codes of 0, 0.25, ... 8: ties go to the even code, and what is too large to 6. */
static uint32_t tie_code(float value) {
  return (uint32_t)("001222344445556666666777777777777"[(int)(fabsf(value) * 4)] - '0') | (signbit(value) ? 8 : 0);
}

#define bits fp4_float_bits
#define f16(word) fp4_f16_to_float((uint16_t)(word))
#define bf16(word) fp4_bf16_to_float((uint16_t)(word))
#define fp8(word) fp4_e4m3_to_float((uint8_t)(word))
#define fp4(word) fp4_e2m1_to_float((word)&15)
#define scale(word) fp4_bits_float((word)&0x7f800000)
#define to_fp8(value) (fp4_float_to_e4m3(fabsf(value)) | (signbit(value) ? 0x80 : 0))
#define two_f16(low, high) (fp4_float_to_f16(low) | (uint32_t)fp4_float_to_f16(high) << 16)
#define two_bf16(low, high) (fp4_float_to_bf16(low) | (uint32_t)fp4_float_to_bf16(high) << 16)
#define two_fp4(low, high) (fp4_float_to_e2m1(low) | (uint32_t)fp4_float_to_e2m1(high) << 4)
/* An expression of p and q, for the low halves of a and b and then for their high halves. */
#define HALF(shift, expression)                                                                                        \
  (p = a >> (shift)&0xffff, q = b >> (shift)&0xffff, (uint32_t)(uint16_t)(expression) << (shift))
#define BOTH(expression)                                                                                               \
  __extension__({                                                                                                      \
    uint32_t p, q;                                                                                                     \
    const uint32_t low = HALF(0, expression);                                                                          \
    low | HALF(16, expression);                                                                                        \
  })
#define WORD(index) words[index]
#define A(index) WORD(index)
#define B(index) WORD(LANES + (index))

#define USUAL_MODE ".amdhsa_float_denorm_mode_32 3"
#define LANE_VALUES                                                                                                    \
  const uint32_t a = A(lane), b = B(lane), c = WORD(128 + lane), d = WORD(192 + lane), s = A(0), t = B(0);             \
  const float x = fp4_bits_float(a), y = fp4_bits_float(b), z = fp4_bits_float(c)

static const lane_case directed[] = {
#define CASE(inputs, text, expected) {__LINE__, inputs, NULL, text, USUAL_MODE},
#define FLUSHING_CASE(inputs, text, expected) {__LINE__, inputs, NULL, text, ""},
#include "directed.def"
};

static const lane_case compiled[] = {
#define CASE(inputs, type, text, expected) {__LINE__, inputs, type, text, NULL},
#include "compiled.def"
};

#define ANSWER(expected)                                                                                               \
  if (line == __LINE__)                                                                                                \
    return (expected);

static uint64_t directed_result(int line, const uint32_t *words, int lane) {
  LANE_VALUES;
  const uint32_t u = WORD(128);
#define CASE(inputs, text, expected) ANSWER(expected)
#define FLUSHING_CASE CASE
#include "directed.def"
  return 0;
}

static uint64_t compiled_result(int line, const uint32_t *words, int lane) {
  LANE_VALUES;
  const uint64_t l = pair(a, b);
  const uint64_t m = pair(c, d);
#define CASE(inputs, type, text, expected) ANSWER(expected)
#include "compiled.def"
  return 0;
}

static void write_directed(FILE *text, int number, const lane_case *it) {
  static const char before[] =
      "s_load_dwordx4 s[4:7], s[0:1], 0; s_load_dwordx2 s[16:17], s[0:1], 16; v_lshlrev_b32 v1, 2, v0;" WAIT
      "s_lshl_b32 s3, s2, 10; s_add_u32 s4, s4, s3; s_addc_u32 s5, s5, 0; s_add_u32 s16, s16, s3; s_addc_u32 s17, s17, "
      "0;"
      "s_mov_b32 s11, 0x060c0b01; s_mov_b64 s[12:13], s[4:5]; s_movk_i32 s14, 1024; s_mov_b32 s15, 0x20000;"
      "global_load_dword v2, v1, s[4:5]; global_load_dword v3, v1, s[4:5] offset:256;"
      "global_load_dword v4, v1, s[4:5] offset:512; global_load_dword v5, v1, s[4:5] offset:768;" WAIT
      "v_mov_b32 v6, v5; v_mov_b32 v7, 0; v_readfirstlane_b32 s8, v2; v_readfirstlane_b32 s9, v3;"
      "v_readfirstlane_b32 s10, v4;" NOP;
  static const char after[] = NOP "v_lshl_add_u32 v0, s2, 6, v0; v_lshlrev_b32 v0, 3, v0;"
                                  "global_store_dwordx2 v0, v[6:7], s[6:7]; s_endpgm";
  write_kernel(text, number, it->directives, (const char *const[]){before, it->text, after, NULL});
}

/* Odd kernels give every lane the inputs of lane 0. */
static void write_compiled(FILE *text, int number, const lane_case *it) {
  (void)fprintf(text,
                "define amdgpu_kernel void @k%d(ptr addrspace(1) noalias %%in, ptr addrspace(1) noalias %%out) "
                "\"amdgpu-no-dispatch-ptr\" \"amdgpu-no-queue-ptr\" \"amdgpu-no-dispatch-id\" "
                "\"amdgpu-no-implicitarg-ptr\" {\n"
                "%%lane = call i32 @llvm.amdgcn.workitem.id.x()\n%%wave = call i32 @llvm.amdgcn.workgroup.id.x()\n",
                number);
  for (int i = 0; i < 4; i++)
    (void)fprintf(text,
                  "%%at%d = getelementptr [4 x [64 x i32]], ptr addrspace(1) %%in, i32 %%wave, i32 %d, i32 %s\n"
                  "%%%c = load i32, ptr addrspace(1) %%at%d\n%%wide%d = zext i32 %%%c to i64\n",
                  i, i, number % 2 ? "0" : "%lane", 'a' + i, i, i, 'a' + i);
  (void)fputs("%x = bitcast i32 %a to float\n%y = bitcast i32 %b to float\n%z = bitcast i32 %c to float\n"
              "%high1 = shl i64 %wide1, 32\n%l = or i64 %wide0, %high1\n"
              "%high3 = shl i64 %wide3, 32\n%m = or i64 %wide2, %high3\n"
              "%g = bitcast i32 %a to <2 x half>\n%h = bitcast i32 %b to <2 x half>\n"
              "%p = bitcast i32 %a to <2 x i16>\n%q = bitcast i32 %b to <2 x i16>\n",
              text);
  for (const char *at = it->text; *at; at++)
    (void)fputc(*at == ';' ? '\n' : *at, text);
  (void)fprintf(text,
                "\n%%to = getelementptr [64 x i64], ptr addrspace(1) %%out, i32 %%wave, i32 %%lane\n"
                "store %s %%r, ptr addrspace(1) %%to\nret void\n}\n",
                it->type);
}

static uint32_t draw(generator *source, input_kind kind) {
  static const uint32_t edges[] = {0,          1,          31,         32,         0x7fff,     0x8000,
                                   0x007fffff, 0x00800000, 0x3f800000, 0x7f7fffff, 0x7f800000, 0x7f800001,
                                   0x7fffffff, 0x80000000, 0xff800000, 0xfffffff0, 0xffffffff};
  const uint32_t word = (uint32_t)random_bits(source);
  switch (kind) {
  case BITS:
  case FLOATS: return one_in(source, 3) ? edges[word % COUNT(edges)] : word;
  case TIES: return bits((float)(word % 33) / 4) | (word & 0x80000000);
  case HALVES: return word & ~(word >> 1 & 0x20002000);
  default: return (word & 0x87ffffff) + 0x3c000000;
  }
}

static bool matches(input_kind kind, uint64_t found, uint64_t expected) {
  if (kind == FLOATS && isnan(fp4_bits_float((uint32_t)found)) && isnan(fp4_bits_float((uint32_t)expected)))
    return true;
  return found == expected || (kind == ROUGH && found - expected + 1 <= 2);
}

static bool run_case(const host *gpu, int number, const lane_case *it) {
  static uint32_t inputs[WAVES][WORDS];
  static uint64_t results[WAVES][LANES];
  generator source = {(uint64_t)number};
  for (int i = 0; i < WAVES * WORDS; i++)
    inputs[i / WORDS][i % WORDS] = draw(&source, it->inputs);
  memset(results, 0, sizeof results);
  void *arguments[] = {upload(gpu, inputs, sizeof inputs), upload(gpu, results, sizeof results),
                       upload(gpu, NULL, sizeof inputs)};
  run_numbered(gpu, number, WAVES, LANES, arguments, sizeof arguments);
  download(results, arguments[1], sizeof results);
  for (size_t i = 0; i < COUNT(arguments); i++)
    REQUIRE(!hsa_amd_memory_pool_free(arguments[i]));

  for (int i = 0; i < WAVES * LANES; i++) {
    const uint32_t *words = inputs[i / LANES];
    const int lane = it->type && number % 2 ? 0 : i % LANES;
    const uint64_t expected = (it->type ? compiled_result : directed_result)(it->line, words, lane);
    const uint64_t found = results[i / LANES][i % LANES];
    if (!matches(it->inputs, found, expected)) {
      printf("k%d, line %d: %s\n  lane %d has %08x %08x %08x %08x, and gives %llx instead of %llx\n", number, it->line,
             it->text, lane, A(lane), B(lane), WORD(128 + lane), WORD(192 + lane), (unsigned long long)found,
             (unsigned long long)expected);
      return false;
    }
  }
  return true;
}

int main(int count, char **arguments) {
  REQUIRE(count == 2 && (strcmp(arguments[1], "directed") == 0 || strcmp(arguments[1], "compiled") == 0));
  const bool compiles = arguments[1][0] == 'c';
  const int kernels = (int)(compiles ? 2 * COUNT(compiled) : COUNT(directed));
  llvm_wait_states_suffice = compiles;
  source_file source = begin_source(compiles ? "compiled.ll" : "directed.s");
  for (int i = 0; i < kernels; i++) {
    if (compiles)
      write_compiled(source.text, i, &compiled[i / 2]);
    else
      write_directed(source.text, i, &directed[i]);
  }
  const host gpu = open_host(build_source(&source));
  int failures = 0;
  for (int i = 0; i < kernels; i++)
    failures += !run_case(&gpu, i, compiles ? &compiled[i / 2] : &directed[i]);
  printf("%d kernels, %d failed\n", kernels, failures);
  return failures != 0;
}
