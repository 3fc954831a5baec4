/* Kernel choice and the launches that follow from it, with a recorder in place of the HSA runtime. No kernel runs. */
#include "api/check.h"
#include "loader/hsa/kernels/kernels.h"
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <stdio.h>
#include <stdlib.h>

static const fp4_hsa_gpu mi355x = {.cu_count = 256, .lds_bytes = 160 * 1024};

static struct {
  int launches;
  unsigned waiting; /* a bit for each launch that waits for the one before, the last launch's lowest */
  int64_t workgroups;
  uint32_t last_first_workgroup, last_first_entry;
} seen;

fp4_status fp4_hsa_dispatch(const fp4_hsa_call *call, const fp4_hsa_launch *launch) {
  const fp4_gfx_launch *header = launch->arguments;
  uint32_t most_threads = (uint32_t)fp4_hsa_kernels[launch->kernel].threads;
  EXPECT(launch->threads <= most_threads && launch->dynamic_lds <= (uint32_t)call->gpu->lds_bytes);
  EXPECT((uint64_t)launch->grid[0] * most_threads <= UINT32_MAX && launch->grid[1] <= UINT16_MAX);
  uint32_t declared = fp4_hsa_kernels[launch->kernel].argument_bytes;
  EXPECT(launch->argument_size <= declared && (header->problem_count > 1 || launch->argument_size == declared));
  seen.launches++;
  seen.waiting = seen.waiting << 1 | !launch->continues;
  seen.workgroups += (int64_t)launch->grid[0] * launch->grid[1];
  seen.last_first_workgroup = header->first_workgroup;
  seen.last_first_entry = header->first_entry;
  return FP4_OK;
}

/* Never read. */
static _Alignas(256) char anywhere[512];

static const void *output_address(uintptr_t index) {
  return (const void *)((uintptr_t)anywhere + ((index + 1) << 42));
}

static fp4_gemm_desc product(int64_t m, int64_t n, int64_t k, fp4_type a_type, fp4_type b_type, fp4_quantizer rule) {
  return (fp4_gemm_desc){
      sizeof(fp4_gemm_desc),
      m,
      n,
      k,
      .a = {.type = a_type, .global = 1, .data = anywhere, .scales = fp4_is_packed(a_type) ? anywhere : NULL},
      .b = {.type = b_type, .data = anywhere, .scales = anywhere},
      .c = {.type = FP4_F16, .data = output_address(0)},
      .quantize = rule};
}

static void record(fp4_job *job) {
  memset(&seen, 0, sizeof seen);
  job->gemm.workspace = anywhere;
  job->gemm.workspace_size = SIZE_MAX;
  MUST(fp4_hsa_multiply(&(fp4_hsa_call){.gpu = &mi355x, .error = &error}, job));
}

static fp4_gfx_choice choice_for(const fp4_gemm_desc *gemm) {
  fp4_job job;
  fp4_gfx_choice choice;
  MUST(fp4_prepare_gemm(gemm, false, &job, &error));
  MUST(fp4_gfx_choose(&mi355x, &job, SIZE_MAX, &choice, &error));
  return choice;
}

static fp4_gemm_desc random_product(generator *random) {
  fp4_type b_type = one_in(random, 2) ? FP4_NVFP4 : FP4_MXFP4;
  fp4_type a_type = (fp4_type)RANDOM_CHOICE(random, (int)b_type, FP4_F16, FP4_BF16);
  fp4_quantizer rule = b_type == FP4_NVFP4 ? FP4_QUANTIZE_NVFP4 : FP4_QUANTIZE_MX_EVEN;
  int64_t sizes[3];
  for (int i = 0; i < 3; i++)
    sizes[i] = random_between(random, 1, INT64_C(1) << random_between(random, 0, 14));
  fp4_gemm_desc gemm = product(sizes[0], sizes[1], sizes[2] * 32, a_type, b_type,
                               a_type != b_type && one_in(random, 2) ? rule : FP4_QUANTIZE_NONE);
  if (one_in(random, 3))
    gemm.b2 = gemm.b;
  return gemm;
}

/* Only odd addresses get a bytewise kernel, and a workspace serves any addresses and any smaller m. */
static void test_choices(void) {
  generator random = {1};
  for (int i = 0; i < 3000; i++) {
    fp4_gemm_desc gemm = random_product(&random);
    fp4_gfx_choice aligned = choice_for(&gemm);
    EXPECT(fp4_gfx_variants[aligned.kernel].family != FP4_GFX_FAMILY_bytewise);
    EXPECT(fp4_gfx_variants[aligned.kernel].weights == (int)gemm.b.type);
    EXPECT(aligned.waves % 2 == 0 && (!aligned.staged_type || aligned.needed_size > 0));
    gemm.b.data = anywhere + 1;
    gemm.m = random_between(&random, 1, gemm.m);
    fp4_gfx_choice odd = choice_for(&gemm);
    EXPECT(fp4_gfx_variants[odd.kernel].family == FP4_GFX_FAMILY_bytewise);
    EXPECT(odd.wanted_size <= aligned.wanted_size && odd.needed_size <= aligned.needed_size);
  }
}

static void test_families(void) {
  fp4_gemm_desc gemm = product(1, 4096, 4096, FP4_BF16, FP4_MXFP4, FP4_QUANTIZE_MX_EVEN);
  fp4_gfx_choice choice = choice_for(&gemm);
  EXPECT(fp4_gfx_variants[choice.kernel].family == FP4_GFX_FAMILY_stream && choice.needed_size == 0);
  gemm.m = 8192;
  choice = choice_for(&gemm);
  EXPECT(fp4_gfx_variants[choice.kernel].family == FP4_GFX_FAMILY_tiled && choice.staged_type);
}

static bool rounds_to_8_bits(int64_t m, fp4_type weights, uint32_t flags) {
  fp4_gemm_desc gemm = product(m, 4096, 4096, FP4_BF16, weights, FP4_QUANTIZE_NONE);
  gemm.flags = flags;
  return fp4_gfx_variants[choice_for(&gemm).kernel].activations == TYPE_MXFP8;
}

static void test_8_bits(void) {
  EXPECT(rounds_to_8_bits(4096, FP4_MXFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(4096, FP4_MXFP4, 0));
  EXPECT(!rounds_to_8_bits(4096, FP4_MXFP4, FP4_ALLOW_8_BITS | FP4_BATCH_INVARIANT));
  EXPECT(!rounds_to_8_bits(4096, FP4_NVFP4, FP4_ALLOW_8_BITS));
  EXPECT(!rounds_to_8_bits(16, FP4_MXFP4, FP4_ALLOW_8_BITS));
}

/* `busy_rows` each of `busy` experts, or of one plain product. */
static void expect_filled(const fp4_job *job, int64_t busy, int64_t busy_rows) {
  const fp4_gemm_desc *gemm = &job->gemm;
  fp4_gfx_choice choice;
  MUST(fp4_gfx_choose(&mi355x, job, SIZE_MAX, &choice, &error));
  const fp4_gfx_variant *variant = &fp4_gfx_variants[choice.kernel];
  int64_t column_tiles = fp4_ceil_div(job->gated ? 2 * gemm->n : gemm->n, variant->columns);
  int64_t working = busy * fp4_ceil_div(busy_rows, variant->rows) * column_tiles * choice.slices;
  char line[160];
  snprintf(line, sizeof line, "%lld x %lld x %lld: %s%s in %d slices, %lld workgroups with rows", (long long)gemm->m,
           (long long)gemm->n, (long long)gemm->k, choice.staged_type ? "quantize, then " : "",
           fp4_hsa_kernels[choice.kernel].name, choice.slices, (long long)working);
  puts(line);
  EXPECT_THAT(2 * working > mi355x.cu_count, "%s", line);
  EXPECT_THAT(variant->activations != TYPE_TO_MXFP4 || gemm->m <= 64, "%s: quantises many rows many times", line);
}

static void test_products_fill_the_gpu(void) {
  const int64_t shapes[][3] = {{4, 2880, 512},   {16, 2112, 7168},  {32, 4096, 512}, {32, 2880, 512},
                               {64, 7168, 2048}, {256, 3072, 1536}, {16, 512, 7168}};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    fp4_gemm_desc gemm = product(shapes[i][0], shapes[i][1], shapes[i][2], FP4_BF16, FP4_MXFP4, FP4_QUANTIZE_MX_EVEN);
    fp4_job job;
    MUST(fp4_prepare_gemm(&gemm, true, &job, &error));
    expect_filled(&job, 1, gemm.m);
  }
}

/* Both products of each layer, with the fewest tiles that routing can give: all tokens choose the same experts. */
static void test_layers_fill_the_gpu(void) {
  const struct {
    fp4_type type;
    int64_t experts, top_k, width, hidden, tokens[6];
  } models[] = {{FP4_NVFP4, 128, 8, 768, 2048, {1, 8, 64, 1024, 8192}},
                {FP4_MXFP4, 128, 4, 2880, 2880, {1, 32, 512, 4096}},
                {FP4_NVFP4, 256, 8, 256, 7168, {1, 48, 2048}}};
  for (int i = 0; i < COUNT_OF(models); i++)
    for (const int64_t *tokens = models[i].tokens; *tokens; tokens++) {
      int64_t m = *tokens * models[i].top_k;
      fp4_gemm_desc products[] = {product(m, models[i].width, models[i].hidden, FP4_BF16, models[i].type, 0),
                                  product(m, models[i].hidden, models[i].width, FP4_BF16, models[i].type, 0)};
      products[0].b2 = products[0].b;
      for (int which = 0; which < COUNT_OF(products); which++) {
        fp4_routing routing = {FP4_INIT(routing), .experts = models[i].experts};
        fp4_job job;
        MUST(fp4_prepare_moe(&products[which], &routing, true, &job, &error));
        expect_filled(&job, models[i].top_k, *tokens);
      }
    }
}

/* Slices take what workspace there is, and a product that needs none still runs with none. */
static void test_slices_fit(void) {
  fp4_gemm_desc gemm = product(16, 512, 7168, FP4_BF16, FP4_NVFP4, FP4_QUANTIZE_NONE);
  fp4_job job;
  MUST(fp4_prepare_gemm(&gemm, false, &job, &error));
  size_t slice_size = sizeof(float) * 16 * 512;
  for (size_t size = 0; size < 9 * slice_size; size += slice_size / 2) {
    fp4_gfx_choice choice;
    MUST(fp4_gfx_choose(&mi355x, &job, size, &choice, &error));
    EXPECT(choice.needed_size == 0 && (choice.slices > 1) == (size >= 2 * slice_size));
    EXPECT(choice.slices == 1 || (size_t)choice.slices * slice_size <= size);
  }
  record(&job);
  EXPECT(seen.launches == 2 && seen.waiting == 3);
}

static void test_groups_share_launches(void) {
  enum { GROUPS = 3 * MAX_PROBLEMS };
  fp4_gemm_desc *groups = allocate(GROUPS * sizeof *groups);
  for (int i = 0; i < GROUPS; i++) {
    groups[i] = product(i % 3, 64, 64, FP4_BF16, FP4_NVFP4, FP4_QUANTIZE_NVFP4);
    groups[i].c.data = output_address((uintptr_t)i);
  }
  fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = GROUPS, .groups = groups};
  fp4_grouped_job storage;
  MUST(fp4_prepare_grouped(&grouped, false, &storage, &error));
  record(&storage.job);
  EXPECT(seen.launches == 2 + 2);
  EXPECT(seen.waiting == 0xA); /* the first of the quantiser's, and the first of the product's */
  free(groups);
}

static void test_long_grids(void) {
  fp4_job job;
  fp4_gemm_desc gemm = product(1, 1, 32, FP4_MXFP4, FP4_MXFP4, FP4_QUANTIZE_NONE);
  gemm.batch = 70000;
  MUST(fp4_prepare_gemm(&gemm, false, &job, &error));
  record(&job);
  EXPECT(seen.launches == 2 && seen.workgroups == 70000 && seen.last_first_entry == 65535);

  gemm = product(16, INT32_MAX, 32, FP4_MXFP4, FP4_MXFP4, FP4_QUANTIZE_NONE);
  gemm.kernel = "stream_mx_16x16";
  MUST(fp4_prepare_gemm(&gemm, false, &job, &error));
  record(&job);
  EXPECT(seen.launches == 64 && seen.workgroups == 1 << 27 && seen.last_first_workgroup == 63 << 21);
}

int main(void) {
  test_choices();
  test_families();
  test_8_bits();
  test_products_fill_the_gpu();
  test_layers_fill_the_gpu();
  test_slices_fit();
  test_groups_share_launches();
  test_long_grids();
  return finish_expectations();
}
