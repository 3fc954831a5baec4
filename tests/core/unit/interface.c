/* Devices, helpers, plans, and descriptors from other releases. */
#include "api/backend.h"
#include "tests/core/support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(16) unsigned char storage[2][FP4_DEVICE_MAX_SIZE];
static fp4_device *const device = (fp4_device *)storage[0];
static fp4_error failure;

#define EXPECT_FAILURE(call, wanted, sentence) expect_failure(__LINE__, call, wanted, sentence)

static void expect_failure(int line, fp4_status status, fp4_status wanted, const char *sentence) {
  expect_at(status == wanted && failure.status == wanted && strstr(failure.message, sentence), __FILE__, line,
            "wanted %d '%s', got %d '%s'", (int)wanted, sentence, (int)status, failure.message);
  failure = (fp4_error){0};
}

#define OPEN_WITH(...)                                                                                                 \
  fp4_open_targets(device, sizeof storage[0], &(fp4_device_desc){FP4_INIT(fp4_device_desc), __VA_ARGS__}, NULL, 0,     \
                   &failure)

static void *resolve_nothing(void *user, const char *symbol) {
  (void)user;
  (void)symbol;
  return NULL;
}

static void test_opening(void) {
  const fp4_status argument = FP4_ERROR_ARGUMENT;
  EXPECT(fp4_device_size() <= FP4_DEVICE_MAX_SIZE);
  EXPECT_FAILURE(fp4_open(NULL, sizeof storage[0], NULL, &failure), argument, "device is NULL");
  EXPECT_FAILURE(fp4_open(device, 64, NULL, &failure), argument, "device_size is 64");
  EXPECT_FAILURE(fp4_open((void *)(storage[0] + 4), sizeof storage[0], NULL, &failure), argument, "not aligned");
  EXPECT_FAILURE(fp4_open(device, sizeof storage[0], &(fp4_device_desc){0}, &failure), argument, "desc.size is 0");
  EXPECT_FAILURE(fp4_open_targets(device, sizeof storage[0], NULL, NULL, 1, &failure), argument, "targets is NULL");
  EXPECT_FAILURE(fp4_open_targets(device, sizeof storage[0], NULL, &(const fp4_target *){NULL}, 1, &failure), argument,
                 "targets[0] is NULL");
  EXPECT_FAILURE(OPEN_WITH(.backend = (fp4_backend)5), argument, "backend is 5");
  EXPECT_FAILURE(OPEN_WITH(.index = -1), argument, "index is -1");
  EXPECT_FAILURE(OPEN_WITH(.flags = 2), argument, "flags is 2");
  EXPECT_FAILURE(OPEN_WITH(.resolve = resolve_nothing), argument, "backend must be too");
  EXPECT_FAILURE(OPEN_WITH(.backend = FP4_CPU, .cuda_context = storage), argument, "the back end is not CUDA");
  EXPECT_FAILURE(OPEN_WITH(.cuda_context = storage, .hsa_agent = 1), argument, "the back end is not HSA");
  EXPECT_FAILURE(OPEN_WITH(.backend = FP4_CPU, .index = 1), FP4_ERROR_NO_DEVICE, "the CPU is device 0");
  EXPECT_FAILURE(OPEN_WITH(.index = 2), FP4_ERROR_NO_DEVICE, "no GPU with index 2");
  EXPECT_FAILURE(OPEN_WITH(.backend = FP4_CUDA), FP4_ERROR_TARGET_LEFT_OUT, "no CUDA target is linked");
  EXPECT_FAILURE(OPEN_WITH(.hsa_agent = 1), FP4_ERROR_TARGET_LEFT_OUT, "no HSA target is linked");
  EXPECT_FAILURE(OPEN_WITH(.backend = FP4_HIP), FP4_ERROR_TARGET_LEFT_OUT, "no HIP target is linked");
  for (fp4_backend backend = FP4_CUDA; backend <= FP4_HIP; backend++) {
    fp4_device_desc desc = {FP4_INIT(desc), .backend = backend, .resolve = resolve_nothing};
    fp4_status status = fp4_open(device, sizeof storage[0], &desc, NULL);
    EXPECT(status == FP4_ERROR_NO_DRIVER || status == FP4_ERROR_OLD_DRIVER);
  }
  EXPECT_FAILURE(fp4_wait(device, NULL, &failure), argument, "the device is not open");
  fp4_close(device);
  fp4_close(NULL);
}

/* ---- FP4_AUTO, with stand-in back ends that fail as they are told ---- */

static fp4_status verdicts[FP4_HSA + 1];

static fp4_status open_as_told(fp4_device *opened, const fp4_device_desc *desc, const fp4_target *const *targets,
                               size_t target_count, fp4_error *error) {
  (void)opened;
  (void)targets;
  (void)target_count;
  return fp4_fail(error, verdicts[desc->backend], "back end %d says so", (int)desc->backend);
}

static fp4_status open_automatically(fp4_status cuda, fp4_status hsa) {
  static const fp4_backend_ops cuda_ops = {.backend = FP4_CUDA, .open = open_as_told};
  static const fp4_backend_ops hsa_ops = {.backend = FP4_HSA, .open = open_as_told};
  const fp4_target *targets[] = {&(fp4_target){.ops = &hsa_ops}, &(fp4_target){.ops = &cuda_ops}};
  verdicts[FP4_CUDA] = cuda;
  verdicts[FP4_HSA] = hsa;
  return fp4_open_targets(device, sizeof storage[0], NULL, targets, 2, &failure);
}

static fp4_backend backend_opened(void) {
  fp4_device_info info = {FP4_INIT(info)};
  MUST(fp4_describe(device, &info, &error));
  return info.backend;
}

static void test_automatic_choice(void) {
  EXPECT(open_automatically(FP4_OK, FP4_OK) == FP4_OK && backend_opened() == FP4_CUDA);
  EXPECT(open_automatically(FP4_ERROR_NO_DRIVER, FP4_OK) == FP4_OK && backend_opened() == FP4_HSA);
  EXPECT_FAILURE(open_automatically(FP4_ERROR_OLD_DRIVER, FP4_OK), FP4_ERROR_OLD_DRIVER, "back end 2 says so");
  EXPECT_FAILURE(open_automatically(FP4_ERROR_NO_DEVICE, FP4_ERROR_UNKNOWN_GPU), FP4_ERROR_UNKNOWN_GPU,
                 "back end 3 says so. To use the CPU, choose FP4_CPU");
  EXPECT(open_automatically(FP4_ERROR_NO_DRIVER, FP4_ERROR_NO_DEVICE) == FP4_OK && backend_opened() == FP4_CPU);
  EXPECT(failure.status == FP4_OK);
}

/* ---- On the open CPU ---- */

static fp4_status count_call(void *calls, fp4_error *error) {
  return ++*(int *)calls == 1 ? FP4_OK : fp4_fail(error, FP4_ERROR_DRIVER, "the second call fails");
}

static void test_helpers(void) {
  void *memory = &memory;
  EXPECT(fp4_alloc(device, 0, &memory, NULL) == FP4_OK && !memory && fp4_free(device, NULL, NULL) == FP4_OK);
  EXPECT_FAILURE(fp4_alloc(device, SIZE_MAX, &memory, &failure), FP4_ERROR_OUT_OF_MEMORY, "no room");
  EXPECT_FAILURE(fp4_alloc(device, 1, NULL, &failure), FP4_ERROR_ARGUMENT, "memory is NULL");
  char text[6] = "";
  MUST(fp4_alloc(device, sizeof text, &memory, &error));
  MUST(fp4_upload(device, memory, "hello", sizeof text, NULL, &error));
  MUST(fp4_download(device, text, memory, sizeof text, NULL, &error));
  EXPECT((uintptr_t)memory % 256 == 0 && strcmp(text, "hello") == 0);
  EXPECT_FAILURE(fp4_upload(device, memory, NULL, 1, NULL, &failure), FP4_ERROR_ARGUMENT, "source is NULL");
  EXPECT_FAILURE(fp4_free(device, (char *)memory + 8, &failure), FP4_ERROR_ARGUMENT, "did not come from fp4_alloc");
  MUST(fp4_free(device, memory, &error));

  int calls = 0;
  double seconds = -1;
  EXPECT(fp4_time(device, count_call, &calls, NULL, &seconds, NULL) == FP4_OK && calls == 1 && seconds >= 0);
  EXPECT_FAILURE(fp4_time(device, count_call, &calls, NULL, &seconds, &failure), FP4_ERROR_DRIVER, "second call");
  EXPECT_FAILURE(fp4_time(device, NULL, NULL, NULL, &seconds, &failure), FP4_ERROR_ARGUMENT, "enqueue is NULL");

  fp4_layout data = FP4_AITER;
  fp4_layout scales = FP4_AITER;
  MUST(fp4_best_layout(device, FP4_NVFP4, FP4_BF16, &data, &scales, &error));
  EXPECT(data == FP4_LINEAR && scales == FP4_LINEAR);
  EXPECT_FAILURE(fp4_best_layout(device, FP4_NVFP4, FP4_MXFP4, &data, &scales, &failure), FP4_ERROR_ARGUMENT,
                 "activation_type is 2");
}

static void test_plans_and_empty_calls(void) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = 5, .n = 3, .k = 32, .b = {.type = FP4_MXFP4}, .b2 = {.type = FP4_MXFP4}};
  fp4_routing routing = {FP4_INIT(routing), .experts = 4, .a_rows = 2};
  fp4_grouped_desc none = {FP4_INIT(none)};
  fp4_plan plan = {FP4_INIT(plan)};
  MUST(fp4_gemm_plan(device, &gemm, &plan, &error));
  EXPECT(plan.workspace_size == 0 && strcmp(plan.kernel, fp4_kernel_name(device, 0)) == 0 &&
         !fp4_kernel_name(device, 1));
  EXPECT(fp4_moe_plan(device, &gemm, &routing, &plan, NULL) == FP4_OK);
  EXPECT(fp4_grouped_plan(device, &none, &plan, NULL) == FP4_OK && fp4_grouped(device, &none, NULL, NULL) == FP4_OK);
  EXPECT_FAILURE(fp4_gemm_plan(device, &gemm, &(fp4_plan){0}, &failure), FP4_ERROR_ARGUMENT, "plan.size is 0");
  EXPECT_FAILURE(fp4_gemm(device, NULL, NULL, &failure), FP4_ERROR_ARGUMENT, "gemm is NULL");
  gemm.m = 0;
  EXPECT(fp4_gemm(device, &gemm, NULL, NULL) == FP4_OK && fp4_moe(device, &gemm, &routing, NULL, NULL) == FP4_OK);
  gemm.kernel = "fastest";
  EXPECT_FAILURE(fp4_gemm_plan(device, &gemm, &plan, &failure), FP4_ERROR_KERNEL, "no kernel 'fastest'");
}

/* Two groups as a release with descriptors of `size` bytes would pass them, in storage with no byte to spare. */
static fp4_status multiply_as_release(size_t size, unsigned char tail) {
  static const uint8_t codes[8] = {0x22};
  static const uint8_t scale = 0x38;
  float c[2] = {0};
  unsigned char *groups = malloc(2 * size);
  if (!groups)
    die("no memory");
  memset(groups, tail, 2 * size);
  for (size_t i = 0; i < 2; i++) {
    fp4_matrix ones = {.type = FP4_NVFP4, .data = codes, .scales = &scale};
    fp4_gemm_desc gemm = {
        .size = size, .m = 1, .n = 1, .k = 16, .a = ones, .b = ones, .c = {.type = FP4_F32, .data = c + i}};
    memcpy(groups + i * size, &gemm, size < sizeof gemm ? size : sizeof gemm);
  }
  fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = 2, .groups = (void *)groups};
  fp4_status status = fp4_grouped(device, &grouped, NULL, &failure);
  EXPECT(fp4_gemm(device, grouped.groups, NULL, NULL) == status);
  EXPECT(c[0] == c[1] && c[0] == (status == FP4_OK ? 2 : 0));
  free(groups);
  return status;
}

static void test_other_releases(void) {
  EXPECT(multiply_as_release(offsetof(fp4_gemm_desc, bias), 0) == FP4_OK);
  EXPECT(multiply_as_release(sizeof(fp4_gemm_desc) + 24, 0) == FP4_OK);
  EXPECT_FAILURE(multiply_as_release(sizeof(fp4_gemm_desc) + 24, 1), FP4_ERROR_ARGUMENT, "does not know");

  struct {
    fp4_device_info info;
    uint64_t added;
  } newer = {{.size = sizeof newer}, 7};
  MUST(fp4_describe(device, &newer.info, &error));
  EXPECT(newer.info.size == sizeof newer && newer.added == 0 && strcmp(newer.info.architecture, "cpu") == 0);
  fp4_device_info older = {.size = offsetof(fp4_device_info, name), .name = "untouched"};
  MUST(fp4_describe(device, &older, &error));
  EXPECT(older.backend == FP4_CPU && strcmp(older.name, "untouched") == 0);
}

static void test_closing(void) {
  memcpy(storage[1], storage[0], sizeof storage[0]);
  EXPECT_FAILURE(fp4_wait((fp4_device *)storage[1], NULL, &failure), FP4_ERROR_ARGUMENT, "was moved");
  fp4_close(device);
  fp4_close(device);
  EXPECT(!fp4_kernel_name(device, 0) && fp4_wait(device, NULL, NULL) == FP4_ERROR_ARGUMENT);
}

static void test_texts(void) {
  char text[32];
  snprintf(text, sizeof text, "%d.%d.%d", FP4_VERSION_MAJOR, FP4_VERSION_MINOR, FP4_VERSION_PATCH);
  EXPECT(strcmp(fp4_version(), text) == 0);
  for (int status = FP4_OK; status <= FP4_ERROR_DRIVER; status++)
    EXPECT(strcmp(fp4_status_text((fp4_status)status), fp4_status_text((fp4_status)99)) != 0);
  fp4_format(text, sizeof text, "%lld %x%% %s", (long long)INT64_MIN, 255U, "is cut short here");
  EXPECT(strcmp(text, "-9223372036854775808 ff% is cut") == 0);
}

int main(void) {
  test_opening();
  test_automatic_choice();
  test_helpers();
  test_plans_and_empty_calls();
  test_other_releases();
  test_closing();
  test_texts();
  return finish_expectations();
}
