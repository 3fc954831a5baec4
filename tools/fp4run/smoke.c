/* fp4run with no command: every operation against the C back end, printed so that it serves as a bug report. */
#define _POSIX_C_SOURCE 200809L
#include "commands.h"
#include "measure.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

typedef struct trial {
  const char *name, *words;
} trial;

/* The shapes are ragged, and small enough for the C back end to compute whole. */
static const trial products[] = {
    {"gated NVFP4 GEMM", "130,136,512,gated"},
    {"NVFP4 GEMM, tiled scales", "136,200,512,layout=tiled,bias"},
    {"MXFP4 GEMM", "70,136,576,mxfp4,out=bf16"},
    {"batched GEMM, odd shape", "19,33,80,batch=3,out=f32"},
    {"gated GELU GEMM", "40,72,256,mxfp4,gated=gelu_tanh,bias"},
    {"grouped GEMM", "40+0+136,128,256"},
    {"bf16 x NVFP4, one token", "1,200,1024,a=bf16"},
    {"gated bf16 x MXFP4, decode", "13,96,576,mxfp4,a=bf16,gated"},
    {"f16 x NVFP4, prefill", "150,128,256,a=f16,bias"},
    {"f16 x MXFP4", "21,72,160,mxfp4,a=f16"},
    {"quantise to NVFP4 and GEMM", "70,128,256,quantize=nvfp4,derived"},
    {"quantise to MXFP4 and GEMM", "7,192,512,quantize=even,layout=aiter"},
    {"norm, gate and addend", "5,96,320,norm,gated,addend"},
    {"f32 input, row multipliers", "19,72,192,mxfp4,a=f32,rows"},
    {"bf16 weights", "13,201,352,b=bf16,bias"},
    {"f16 weights", "70,72,160,b=f16,gated"},
    {"FP8 x FP8, row multipliers", "5,96,576,b=fp8,a=fp8,rows"},
    {"f16 x FP8", "21,72,128,b=fp8,a=f16"},
    {"MXFP8 x MXFP8", "70,136,352,b=mxfp8,a=mxfp8,layout=tiled"},
    {"f16 x MXFP8", "3,40,96,b=mxfp8,a=f16"},
    {"NVFP4 MoE GEMM", "40,128,256,experts=3,top=2"},
    {"MoE layer: route, GEMMs, sum", "9,96,192,mxfp4,steps,experts=8,top=4,gated=gpt-oss,bias"},
    {"MoE layer in one call", "9,64,256,layer,experts=8,top=2,routing=router,norm,addend"},
};

/* Their M and K, type and layout are those of the conversion. */
static const trial conversions[] = {
    {"quantise, change layout", "133,1,208,quantize=nvfp4,a=f16,layout=tiled"},
    {"quantise, change layout", "37,1,352,quantize=floor"},
    {"quantise, change layout", "48,1,96,quantize=even,layout=aiter"},
    {"quantise, change layout", "5,1,1024,quantize=ceil,layout=tiled"},
};

static bool report(const trial *tried, const char *kernel, const verdict *result) {
  printf("%-6s %-29s %s\n", result->wrong ? "FAILED" : "ok", tried->name, kernel);
  if (!result->wrong)
    return true;
  printf("       %s: ", tried->words);
  if (result->checked)
    printf("%" PRId64 " of %" PRId64 " values are wrong; ", result->wrong, result->checked);
  puts(result->first);
  return false;
}

typedef enum outcome { DECLINED, PASSED, FAILED } outcome;

/* A `kernel` that is forced may decline the case, and gets a row only if it fails. */
static outcome try_product(testbed *bed, const trial *tried, const char *kernel) {
  spec_list cases = specs_from(tried->words, FP4_LINEAR);
  workload work = testbed_workload(bed, cases.items);
  verdict result = {0};
  fp4_status status = workload_choose(&work, kernel, 0);
  bool declined = kernel && status == FP4_ERROR_KERNEL;
  char activity[320];
  snprintf(activity, sizeof activity, "%s (%s) with %s", tried->name, tried->words, work.kernel);
  bed->on->activity = activity;
  if (status == FP4_OK)
    measure(bed, &work, &result);
  else if (!declined)
    count_wrong(&result, "%s", bed->on->error.message);
  bed->on->activity = NULL;
  if (!kernel || result.wrong)
    report(tried, kernel ? kernel : work.kernel, &result);
  workload_free(&work);
  free(cases.items);
  if (declined)
    return DECLINED;
  return result.wrong ? FAILED : PASSED;
}

/* Small cases seldom get the kernels that large ones do, so each kernel also runs the first case that it takes. */
static bool try_every_kernel(testbed *bed) {
  size_t tally[FAILED + 1] = {0};
  const char *kernel;
  for (size_t index = 0; (kernel = fp4_kernel_name(bed->on->handle, index)); index++) {
    outcome found = DECLINED;
    for (size_t i = 0; found == DECLINED && i < COUNT(products); i++)
      found = try_product(bed, &products[i], kernel);
    if (found == DECLINED)
      printf("%-6s %-29s %s\n", "-", "takes none of these cases", kernel);
    tally[found]++;
  }
  printf("%-6s %-29s %zu of %zu right\n", tally[FAILED] ? "FAILED" : "ok", "each kernel in turn", tally[PASSED],
         tally[PASSED] + tally[FAILED]);
  return tally[FAILED] == 0;
}

static fp4_matrix allocate_fp4(device *on, const spec *of, fp4_layout layout) {
  size_t code_bytes = fp4_data_size(of->format, of->m[0], of->k);
  size_t scale_bytes = fp4_scale_size(of->format, layout, of->m[0], of->k);
  fp4_matrix made = {.type = of->format, .data_layout = code_layout(layout), .scale_layout = layout};
  made.data = device_allocate(on, code_bytes);
  made.scales = device_allocate(on, scale_bytes);
  poison(on, made.data, code_bytes);
  poison(on, made.scales, scale_bytes);
  return made;
}

/* Quantises host values into the linear layout, and brings that into the spec's. */
static fp4_matrix convert_on(device *on, const spec *of, const void *values) {
  fp4_convert_desc convert = {FP4_INIT(convert), .rows = of->m[0], .columns = of->k, .quantize = of->quantize};
  convert.from = (fp4_matrix){.type = of->a, .data = device_copy_of(on, values, fp4_data_size(of->a, of->m[0], of->k))};
  convert.to = allocate_fp4(on, of, FP4_LINEAR);
  convert.to.global = 1;
  require(on, fp4_quantize(on->handle, &convert, on->stream, &on->error));
  convert.quantize = FP4_QUANTIZE_NONE;
  convert.from = convert.to;
  convert.to = allocate_fp4(on, of, of->layout);
  require(on, fp4_relayout(on->handle, &convert, on->stream, &on->error));
  return convert.to;
}

static bool try_conversion(testbed *bed, const trial *tried) {
  spec_list cases = specs_from(tried->words, FP4_LINEAR);
  const spec *of = cases.items;
  workload work = testbed_workload(bed, of);
  void *values = host_copy_of(bed->on, work.gemms->a.data, fp4_data_size(of->a, of->m[0], of->k));
  bed->on->activity = tried->words;
  fp4_matrix got = convert_on(bed->on, of, values);
  fp4_matrix want = convert_on(bed->judge.cpu, of, values);
  verdict result = {0};
  verify_bytes(&bed->judge, "the codes", got.data, want.data, fp4_data_size(of->format, of->m[0], of->k), &result);
  verify_bytes(&bed->judge, "the scales", got.scales, want.scales,
               fp4_scale_size(of->format, of->layout, of->m[0], of->k), &result);
  char detail[64];
  snprintf(detail, sizeof detail, "(rule %s, layout %s)", word_text(quantizer_words, (int)of->quantize),
           word_text(layout_words, (int)of->layout));
  free(values);
  workload_free(&work);
  free(cases.items);
  return report(tried, detail, &result);
}

/* The first product that a program would get: operands uploaded, one call, and its result back. */
static void first_result(testbed *bed) {
  spec_list cases = specs_from("1,64,256,a=bf16", FP4_LINEAR);
  workload work = testbed_workload(bed, cases.items);
  bed->on->activity = "the first call";
  require(bed->on, workload_choose(&work, NULL, 0));
  require(bed->on, workload_enqueue(&work, 0));
  free(host_copy_of(bed->on, work.gemms->c.data, fp4_data_size(cases.items->out, 1, cases.items->n)));
  workload_free(&work);
  free(cases.items);
}

static bool find_function(void *library, void *function, const char *name) {
  void *address = dlsym(library, name);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* Starts the driver and the GPU's primary context without the library, so that the two can be timed apart. The context
 * lasts as long as the process. False where the device is not CUDA's, or on any failure: opening it will say which. */
static bool start_cuda_alone(const fp4_device_desc *desc) {
  void *library = desc->backend == FP4_AUTO || desc->backend == FP4_CUDA ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
  int (*initialize)(unsigned flags);
  int (*get_device)(int *gpu, int index);
  int (*retain_context)(void **context, int gpu);
  int gpu;
  void *context;
  return library && find_function(library, &initialize, "cuInit") &&
         find_function(library, &get_device, "cuDeviceGet") &&
         find_function(library, &retain_context, "cuDevicePrimaryCtxRetain") && initialize(0) == 0 &&
         get_device(&gpu, desc->index) == 0 && retain_context(&context, gpu) == 0;
}

static void print_system(const device *on, double driver_seconds, double result_seconds) {
  struct utsname system = {0};
  uname(&system);
  print_device(on);
  printf("%s %s %s", system.sysname, system.release, system.machine);
  if (on->info.backend == FP4_CPU) {
    puts("; no GPU is in use, so the C back end is held against itself\n");
    return;
  }
  printf("; code for %s; %" PRId64 " bytes of shared memory a block\n", on->info.target, on->info.shared_memory);
  if (driver_seconds > 0)
    printf("The driver started in %.0f ms; the first result came %.1f ms later.\n\n", 1e3 * driver_seconds,
           1e3 * result_seconds);
  else
    printf("The first result came after %.0f ms, the driver's start included.\n\n", 1e3 * result_seconds);
}

int smoke_command(const options *given) {
  double start = seconds_now();
  double started = start_cuda_alone(&given->device) ? seconds_now() : start;
  testbed bed = testbed_open(&given->device, EFFORT_ONCE);
  first_result(&bed);
  print_system(bed.on, started - start, seconds_now() - started);
  bed.judge.parts = bed.judge.rows = bed.judge.columns = EVERY;
  int failures = 0;
  for (size_t i = 0; i < COUNT(products); i++)
    failures += try_product(&bed, &products[i], NULL) != PASSED;
  for (size_t i = 0; i < COUNT(conversions); i++)
    failures += !try_conversion(&bed, &conversions[i]);
  failures += !try_every_kernel(&bed);
  testbed_close(&bed);
  size_t all = COUNT(products) + COUNT(conversions) + 1;
  printf("\n%zu of %zu passed in %.1f s.\n", all - (size_t)failures, all, seconds_now() - start);
  if (failures)
    fprintf(stderr, "fp4run: %d failed; please put this whole output in a bug report\n", failures);
  return failures > 0;
}
