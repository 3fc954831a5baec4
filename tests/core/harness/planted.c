/* Linked into a copy of the harness in front of fp4_gemm and fp4_layer, to show that the harness catches each kind of
 * fault. FP4_PLANT names the fault. Only products that name a kernel get it, which spares the harness's own reference.
 */
#include "api/layouts.h"
#include "api/numbers.h"

#include <stdlib.h>

fp4_status __real_fp4_gemm(fp4_device *device, const fp4_gemm_desc *gemm, void *stream, fp4_error *error);
fp4_status __wrap_fp4_gemm(fp4_device *device, const fp4_gemm_desc *gemm, void *stream, fp4_error *error);
fp4_status __real_fp4_layer(fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router, void *stream,
                            fp4_error *error);
fp4_status __wrap_fp4_layer(fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router, void *stream,
                            fp4_error *error);

static bool planted(const char *fault) {
  const char *wanted = getenv("FP4_PLANT");
  return wanted && strcmp(wanted, fault) == 0;
}

static void spoil_arguments(fp4_gemm_desc *gemm) {
  if (planted("last-row") && gemm->batch <= 1 && gemm->a.scale_layout == FP4_LINEAR)
    gemm->m--;
  if (planted("small-error"))
    gemm->b.global = (gemm->b.global != 0 ? gemm->b.global : 1) * 1.0005F;
  if (planted("no-bias"))
    gemm->bias.data = NULL;
  if (planted("no-limit"))
    gemm->gate.limit = 0;
  if (planted("wrong-rule") && gemm->quantize == FP4_QUANTIZE_MX_EVEN)
    gemm->quantize = FP4_QUANTIZE_MX_FLOOR;
  if (planted("no-addend"))
    gemm->addend = (fp4_matrix){0};
  if (planted("no-row-globals"))
    gemm->a.row_globals = NULL;
  if (planted("no-epsilon") && gemm->norm.type)
    gemm->norm.epsilon = 1e-37F;
  if (planted("no-derived-scale") && gemm->a.global == 0)
    gemm->a.global = 1;
  if (planted("varying") && gemm->flags & FP4_BATCH_INVARIANT && gemm->m == 1)
    gemm->b.global *= 1 + 0x1p-20F;
}

static void spoil_memory(const fp4_gemm_desc *gemm) {
  static unsigned calls;
  fp4_matrix c = gemm->c;
  fp4_complete_matrix(&c, gemm->m, gemm->n);
  uint8_t *last = fp4_data_at(&c, gemm->n, gemm->m - 1, gemm->n - 1);
  if (planted("overrun"))
    last[fp4_element_size(c.type)] = 0;
  if (planted("underrun"))
    ((uint8_t *)c.data)[-1] = 0;
  if (planted("input"))
    *(uint8_t *)gemm->b.data ^= 1;
  if (planted("hidden-nan") && fp4_is_nan(fp4_load_float(c.type, last)))
    fp4_store_float(c.type, last, 0);
  if (planted("unsteady") && c.type == FP4_F32)
    *last ^= (uint8_t)(++calls & 1);
}

fp4_status __wrap_fp4_gemm(fp4_device *device, const fp4_gemm_desc *gemm, void *stream, fp4_error *error) {
  if (!gemm->kernel)
    return __real_fp4_gemm(device, gemm, stream, error);
  fp4_gemm_desc spoiled = *gemm;
  spoil_arguments(&spoiled);
  fp4_status status = __real_fp4_gemm(device, &spoiled, stream, error);
  spoil_memory(gemm);
  return status;
}

fp4_status __wrap_fp4_layer(fp4_device *device, const fp4_layer_desc *layer, const fp4_router *router, void *stream,
                            fp4_error *error) {
  fp4_layer_desc spoiled = *layer;
  fp4_router rule = router ? *router : (fp4_router){0};
  if (planted("layer-small-error"))
    spoiled.down.global *= 1.02F;
  if (planted("layer-quantized-error") && layer->quantize)
    spoiled.down.global *= 1.5F;
  if (planted("layer-no-groups"))
    rule.groups = rule.top_groups = 0;
  if (planted("layer-no-choice-bias"))
    rule.choice_bias = NULL;
  return __real_fp4_layer(device, &spoiled, router ? &rule : NULL, stream, error);
}
