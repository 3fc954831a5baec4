/* A product straight behind the routing that it uses guesses its experts from offsets that are still the last round's.
 * It must give the bits that it gives once the routing has ended. */
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <stdlib.h>
#include <string.h>

enum { EXPERTS = 20, ROWS = 4, N = 48, K = 320, ROUNDS = 12 };

static fp4_device *device;
static generator source = {1};

static void *random_bytes(size_t count, int least, int most) {
  void *memory;
  uint8_t *bytes = allocate(count);
  for (size_t i = 0; i < count; i++)
    bytes[i] = (uint8_t)random_between(&source, least, most);
  MUST(fp4_alloc(device, count, &memory, &error));
  MUST(fp4_upload(device, memory, bytes, count, NULL, &error));
  free(bytes);
  return memory;
}

static void multiply(const fp4_gemm_desc *gemm, const fp4_routing *routing, uint32_t result[ROWS * N]) {
  static const uint32_t zeros[ROWS * N];
  MUST(fp4_moe(device, gemm, routing, NULL, &error));
  MUST(fp4_download(device, result, gemm->c.data, sizeof zeros, NULL, &error));
  MUST(fp4_upload(device, (void *)gemm->c.data, zeros, sizeof zeros, NULL, &error));
}

int main(void) {
  device = open_device("cuda");
  const fp4_moe_route_desc route = {FP4_INIT(route),
                                    .tokens = ROWS,
                                    .top_k = 1,
                                    .experts = EXPERTS,
                                    .choices = random_bytes(4 * ROWS, 0, 0),
                                    .offsets = random_bytes(4 * (EXPERTS + 1), 0, 0),
                                    .row_index = random_bytes(4 * ROWS, 0, 0),
                                    .slots = random_bytes(4 * ROWS, 0, 0)};
  const fp4_routing routing = {FP4_INIT(routing), .experts = EXPERTS, .offsets = route.offsets};
  const fp4_gemm_desc gemm = {FP4_INIT(gemm),
                              .m = ROWS,
                              .n = N,
                              .k = K,
                              .a = {.type = FP4_BF16, .data = random_bytes(2 * ROWS * K, 0x38, 0x3F)},
                              .b = {.type = FP4_NVFP4,
                                    .data = random_bytes(EXPERTS * N * K / 2, 0, 255),
                                    .scales = random_bytes(EXPERTS * N * K / 16, 0x30, 0x40)},
                              .c = {.type = FP4_F32, .data = random_bytes(4 * ROWS * N, 0, 0)},
                              .kernel = "experts_single_nvfp4_bf16"};
  fp4_plan plan = {FP4_INIT(plan)};
  if (fp4_moe_plan(device, &gemm, &routing, &plan, NULL) == FP4_ERROR_KERNEL)
    return EXIT_SKIPPED;
  for (int round = 0; round < ROUNDS; round++) {
    int32_t choices[ROWS];
    uint32_t early[ROWS * N];
    uint32_t late[ROWS * N];
    for (int row = 0; row < ROWS; row++)
      choices[row] = (int32_t)random_between(&source, -3, EXPERTS - 1);
    MUST(fp4_upload(device, (void *)route.choices, choices, sizeof choices, NULL, &error));
    MUST(fp4_moe_route(device, &route, NULL, &error));
    multiply(&gemm, &routing, early);
    multiply(&gemm, &routing, late);
    EXPECT_THAT(memcmp(early, late, sizeof late) == 0, "round %d: the guess changed the result", round);
  }
  close_device(device);
  return finish_expectations();
}
