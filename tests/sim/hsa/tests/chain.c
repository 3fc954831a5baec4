#include "chain.h"

static const int32_t *slots;
static const float *weights;

void *to_device(const void *bytes, size_t size, size_t room) {
  void *memory = NULL;
  REQUIRE(!fp4_alloc(device, room, &memory, NULL) && !fp4_upload(device, memory, bytes, size, NULL, NULL));
  return memory;
}

void open_device(fp4_device_desc desc, replacement *replacements) {
  REQUIRE(!open_with(desc, replacements));
  slots = to_device((int32_t[]){0, 1}, 8, 8);
  weights = to_device((float[]){-1, 2}, 8, 8);
}

chain make_chain(int length, void *stream) {
  return (chain){length, stream, to_device((float[]){0, 1}, 8, sizeof(float) * (size_t)(length + 2))};
}

fp4_status enqueue_chain(void *user, fp4_error *failure) {
  const chain *it = user;
  fp4_status status = FP4_OK;
  for (int i = 0; i < it->length && !status; i++) {
    fp4_moe_sum_desc sum = {FP4_INIT(sum), .tokens = 1,    .top_k = 2,        .rows = 2,
                            .n = 1,        .slots = slots, .weights = weights};
    sum.in = (fp4_matrix){.type = FP4_F32, .data = it->values + i};
    sum.out = (fp4_matrix){.data = it->values + i + 2};
    status = fp4_moe_sum(device, &sum, it->stream, failure);
  }
  return status;
}

void check_chain(const chain *it) {
  float last = 0;
  REQUIRE(!fp4_download(device, &last, it->values + it->length + 1, sizeof last, it->stream, NULL));
  REQUIRE(last == (float)(it->length + 1));
  REQUIRE(!fp4_free(device, it->values, NULL));
}

void *run_chain(void *stream) {
  chain it = make_chain(LONG_CHAIN, stream);
  REQUIRE(!enqueue_chain(&it, NULL));
  check_chain(&it);
  return NULL;
}
