/* fp4run's comparison must notice a wrong device. Here the C back end plays one: its results are spoilt after the call,
 * or the call is left out. */
#include "tools/fp4run/measure.h"

#include "api/numbers.h"

#include <math.h>
#include <stdlib.h>

typedef enum fault { NO_FAULT, SLIGHTLY_OFF, NOT_A_NUMBER, INFINITE, STALE, STALE_INSIDE, FAULT_COUNT } fault;

static void spoil_last_value(const fp4_gemm_desc *gemm, fault planted) {
  char *last = (char *)gemm->c.data + fp4_data_size(gemm->c.type, gemm->batch * gemm->m, gemm->n) -
               fp4_data_size(gemm->c.type, 1, 1);
  float value = fp4_load_float(gemm->c.type, last);
  float spoilt[] = {
      [SLIGHTLY_OFF] = value * 1.03F + copysignf(0.01F, value), [NOT_A_NUMBER] = NAN, [INFINITE] = INFINITY};
  fp4_store_float(gemm->c.type, last, spoilt[planted]);
}

static bool is_noticed(testbed *bed, const workload *work, fault planted) {
  const product *call = &last_turn(work)->products[work->product_count - 1];
  const fp4_gemm_desc *gemm = &call->gemms[call->count - 1];
  size_t value_size = fp4_data_size(gemm->c.type, 1, 1);
  require(bed->on, workload_enqueue(work, 0));
  if (planted == STALE)
    poison_product(&bed->judge, call);
  else if (planted == STALE_INSIDE)
    poison(bed->on, offset_by(gemm->c.data, (int64_t)value_size), value_size);
  else if (planted != NO_FAULT)
    spoil_last_value(gemm, planted);
  verdict result = {0};
  verify_product(&bed->judge, call, &result);
  return result.wrong > 0;
}

static bool bad_routing_is_noticed(testbed *bed, const workload *work) {
  const turn *last = last_turn(work);
  verdict sum = {0};
  verdict route = {0};
  require(bed->on, workload_enqueue(work, 0));
  *(uint8_t *)last->sum.out.data ^= 1;
  verify_sum(&bed->judge, &last->sum, &sum);
  last->route.row_index[1] = -7;
  verify_route(&bed->judge, &last->route, &route);
  return sum.wrong == 1 && route.wrong > 0;
}

static int try_case(testbed *bed, const char *words) {
  spec_list cases = specs_from(words, FP4_LINEAR);
  workload work = testbed_workload(bed, cases.items);
  require(bed->on, workload_choose(&work, NULL, 0));
  int failures = 0;
  for (fault planted = NO_FAULT; planted < FAULT_COUNT; planted++)
    if (is_noticed(bed, &work, planted) != (planted != NO_FAULT))
      failures += printf("%s: fault %d is judged wrongly\n", words, planted) > 0;
  if (cases.items->steps && !bad_routing_is_noticed(bed, &work))
    failures += printf("%s: a wrong route or sum passes\n", words) > 0;
  workload_free(&work);
  free(cases.items);
  return failures;
}

static int try_layer(testbed *bed) {
  spec_list cases = specs_from("5,64,96,layer,experts=6,top=2,routing=router,norm,addend", FP4_LINEAR);
  workload work = testbed_workload(bed, cases.items);
  require(bed->on, workload_choose(&work, NULL, 0));
  verdict results[2] = {{0}};
  for (int spoilt = 0; spoilt < 2; spoilt++) {
    require(bed->on, workload_enqueue(&work, 0));
    work.turns->layer.down.global *= spoilt ? 1.1F : 1;
    verify_layer(&bed->judge, &work.turns->layer, &work.turns->router, &results[spoilt]);
  }
  workload_free(&work);
  free(cases.items);
  return (results[0].wrong || !results[1].wrong) && puts("a layer is judged wrongly") >= 0;
}

/* The benchmark's calls must read 200 MB of weights between them, none twice. */
static int try_rotation(testbed *bed) {
  spec_list cases = specs_from("1,4096,4096,a=bf16", FP4_LINEAR);
  bed->effort = EFFORT_FULL;
  workload work = testbed_workload(bed, cases.items);
  bool apart = work.turn_count * (4096 * 4096 * 9 / 16) >= 200000000;
  for (const fp4_gemm_desc *next = work.gemms + 1; next < work.gemms + work.turn_count; next++)
    apart = apart && (const char *)next->b.data - (const char *)next[-1].b.data >= 4096 * 2048 &&
            (const char *)next->b.scales - (const char *)next[-1].b.scales >= 4096 * 256;
  workload_free(&work);
  free(cases.items);
  return !apart && puts("the benchmark's weights do not rotate over 200 MB") >= 0;
}

int main(void) {
  static const char *const cases[] = {"300,200,512",
                                      "20,200,256,gated,bias,layout=tiled",
                                      "9,272,256,quantize=even,layout=aiter,out=f32",
                                      "5,70,128,a=f16,batch=6",
                                      "3+0+9,100,64",
                                      "6,70,128,a=bf16,rows,addend",
                                      "20,64,96,mxfp4,steps,experts=6,top=2,gated=gpt-oss,bias"};
  fp4_device_desc cpu = device_named("cpu");
  testbed bed = testbed_open(&cpu, EFFORT_ONCE);
  int failures = 0;
  for (size_t i = 0; i < COUNT(cases); i++)
    failures += try_case(&bed, cases[i]);
  failures += try_layer(&bed);
  failures += try_rotation(&bed);
  testbed_close(&bed);
  return failures > 0;
}
