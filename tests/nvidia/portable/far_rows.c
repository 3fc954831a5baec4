/* usage: far_rows PREFIX GIB
 * Spreads every operand's rows over GIB gibibytes, and requires the bits that dense operands give, from each kernel
 * whose name starts with PREFIX. Past 32 GiB the activations leave the direct copies' reach. */
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 5, K = 256, SLOT = 2 * K, A = 0, A_SCALES, B, B_SCALES, C, OPERANDS };

/* Row r of each operand is one slot of the bytes at r * stride. */
typedef struct spread {
  char *memory;
  int64_t stride;
} spread;

static fp4_device *device;
static void *workspace;
static const size_t workspace_size = 1 << 20;

static char *slot(const spread *rows, int operand, int64_t row) {
  return rows->memory + row * rows->stride + (int64_t)operand * SLOT;
}

/* Bytes that are modest numbers as codes, as scales of `format` and as halves of an f16 or a bf16. */
static void fill(const spread *rows, fp4_type format) {
  generator source = {1};
  for (int row = 0; row < ROWS; row++)
    for (int operand = 0; operand < OPERANDS; operand++) {
      const int least =
          (format == FP4_MXFP4 || format == FP4_MXFP8) && (operand == A_SCALES || operand == B_SCALES) ? 120 : 0x38;
      uint8_t bytes[SLOT];
      for (int i = 0; i < SLOT; i++)
        bytes[i] = (uint8_t)random_between(&source, least, least + 7);
      MUST(fp4_upload(device, slot(rows, operand, row), bytes, SLOT, NULL, &error));
    }
}

static fp4_matrix view(const spread *rows, int operand, fp4_type type) {
  fp4_matrix matrix = {.type = type, .data = slot(rows, operand, 0), .row_stride = rows->stride};
  if (fp4_scale_size(type, FP4_LINEAR, 1, K)) {
    matrix.scales = slot(rows, operand + 1, 0);
    matrix.scale_row_stride = rows->stride;
  }
  return matrix;
}

/* False where the kernel does not take these types. */
static bool multiply(const spread *rows, const char *kernel, fp4_type activations, fp4_type format,
                     uint32_t result[ROWS][ROWS]) {
  const fp4_gemm_desc gemm = {FP4_INIT(gemm),
                              .m = ROWS,
                              .n = ROWS,
                              .k = K,
                              .a = view(rows, A, activations),
                              .b = view(rows, B, format),
                              .c = view(rows, C, FP4_F32),
                              .workspace = workspace,
                              .workspace_size = workspace_size,
                              .kernel = kernel};
  fill(rows, format);
  fp4_error refusal;
  const fp4_status status = fp4_gemm(device, &gemm, NULL, &refusal);
  if (status && status != FP4_ERROR_KERNEL)
    die("%s: %s", kernel, refusal.message);
  for (int row = 0; !status && row < ROWS; row++)
    MUST(fp4_download(device, result[row], slot(rows, C, row), sizeof result[row], NULL, &error));
  return !status;
}

static void compare(const spread *dense, const spread *far, const char *kernel) {
  int compared = 0;
  const fp4_type formats[] = {FP4_NVFP4, FP4_MXFP4, FP4_MXFP8, FP4_BF16};
  for (int turn = 0; turn < COUNT_OF(formats); turn++) {
    const fp4_type format = formats[turn];
    const fp4_type activations[] = {format, FP4_F16, FP4_BF16};
    for (int i = 0; i < (format == FP4_BF16 ? 1 : COUNT_OF(activations)); i++) {
      uint32_t wanted[ROWS][ROWS];
      uint32_t got[ROWS][ROWS];
      if (!multiply(dense, kernel, activations[i], format, wanted))
        continue;
      EXPECT_THAT(multiply(far, kernel, activations[i], format, got) && memcmp(got, wanted, sizeof got) == 0,
                  "%s differs with types %d and %d", kernel, activations[i], format);
      compared++;
    }
  }
  EXPECT_THAT(compared, "%s took no types", kernel);
}

static spread allocate_rows(int64_t stride) {
  void *memory;
  MUST(fp4_alloc(device, (size_t)((ROWS - 1) * stride) + (size_t)OPERANDS * SLOT, &memory, &error));
  return (spread){memory, stride};
}

int main(int argc, char **argv) {
  if (argc != 3)
    die("usage: far_rows PREFIX GIB");
  device = open_device("cuda");
  MUST(fp4_alloc(device, workspace_size, &workspace, &error));
  const spread dense = allocate_rows((int64_t)OPERANDS * SLOT);
  const spread far = allocate_rows(strtoll(argv[2], NULL, 10) * (1 << 30) / (ROWS - 1));
  int kernels = 0;
  for (size_t i = 0; fp4_kernel_name(device, i); i++)
    if (strncmp(fp4_kernel_name(device, i), argv[1], strlen(argv[1])) == 0) {
      compare(&dense, &far, fp4_kernel_name(device, i));
      kernels++;
    }
  EXPECT(kernels > 0);
  MUST(fp4_free(device, far.memory, &error));
  MUST(fp4_free(device, dense.memory, &error));
  MUST(fp4_free(device, workspace, &error));
  close_device(device);
  return finish_expectations();
}
