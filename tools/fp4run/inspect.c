/* fp4run inspect: a model's FP4 layers, the kernel that each would get, and their faults. */
#include "listing.h"
#include "product.h"

static const char *kernel_for(device *on, const spec *of) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = of->m[0], .n = of->n, .k = of->k, .quantize = of->quantize};
  gemm.a.type = of->a;
  gemm.b.type = of->format;
  gemm.c.type = of->out;
  product call = {.kind = of->experts ? PRODUCT_MOE : PRODUCT_GEMM, .count = 1, .gemms = &gemm};
  call.routing = (fp4_routing){FP4_INIT(call.routing), .experts = of->experts};
  fp4_plan plan;
  return product_plan(on, &call, &plan) == FP4_OK ? plan.kernel : NULL;
}

int inspect_command(const options *given) {
  listing list = listing_open(given);
  device *on = device_open(&given->device);
  listing_begin(&list, on, "kernel");
  size_t faulty = 0;
  for (size_t i = 0; i < list.count; i++) {
    const layer *subject = list.layers[i];
    listing_progress(&list);
    layer_faults faults = layer_examine(subject, 0, subject->experts);
    spec of = layer_spec(given, subject);
    bool is_product = layer_is_fp4(subject) && !subject->malformed;
    const char *kernel = is_product ? kernel_for(on, &of) : NULL;
    const char *reason = is_product ? on->error.message : subject->foreign;
    listing_begin_row(&list, subject);
    if (given->json)
      print_json_text("kernel", kernel, ", ");
    else if (kernel || !reason)
      fputs(kernel ? kernel : "none", stdout);
    else
      printf("none: %s", reason);
    listing_end_row(&list, subject, &faults);
    faulty += faults.count > 0;
  }
  device_close(on);
  return listing_close(&list, faulty, "faulty");
}
