/* Operations that give the same bits on every back end. */
#include "verify.h"

#include <inttypes.h>
#include <stdlib.h>

void verify_bytes(const verifier *with, const char *name, const void *on_device, const void *wanted, size_t size,
                  verdict *result) {
  uint8_t *got = host_copy_of(with->on, on_device, size);
  const uint8_t *want = wanted;
  for (size_t i = 0; i < size; i++)
    if (got[i] != want[i])
      count_wrong(result, "byte %zu of %s is 0x%02x, not 0x%02x", i, name, got[i], want[i]);
  result->checked += (int64_t)size;
  free(got);
}

void verify_route(const verifier *with, const fp4_moe_route_desc *route, verdict *result) {
  size_t row_bytes = (size_t)(route->tokens * route->top_k) * sizeof(int32_t);
  size_t offset_bytes = (size_t)(route->experts + 1) * sizeof(int32_t);
  fp4_moe_route_desc twin = *route;
  twin.choices = host_copy_of(with->on, route->choices, row_bytes);
  twin.offsets = allocate(offset_bytes, 1);
  twin.row_index = allocate(row_bytes, 1);
  twin.slots = allocate(row_bytes, 1);
  require(with->cpu, fp4_moe_route(with->cpu->handle, &twin, NULL, &with->cpu->error));
  verify_bytes(with, "the route's offsets", route->offsets, twin.offsets, offset_bytes, result);
  verify_bytes(with, "the route's row_index", route->row_index, twin.row_index, row_bytes, result);
  verify_bytes(with, "the route's slots", route->slots, twin.slots, row_bytes, result);
  free((void *)twin.choices);
  free(twin.offsets);
  free(twin.row_index);
  free(twin.slots);
}

static const void *token_address(const fp4_moe_sum_desc *sum, int64_t token) {
  return row_address(&(source){&sum->out, 0, sum->tokens, sum->n}, token);
}

void poison_sum(const verifier *with, const fp4_moe_sum_desc *sum) {
  sample tokens = spread_sample(sum->tokens, with->rows);
  for (int64_t i = 0; i < tokens.count; i++)
    poison(with->on, token_address(sum, tokens.at[i]), fp4_data_size(sum->out.type, 1, sum->n));
  free(tokens.at);
}

static void verify_token(const verifier *with, const fp4_moe_sum_desc *sum, int64_t token, verdict *result) {
  size_t top_k = (size_t)sum->top_k;
  size_t row_bytes = fp4_data_size(sum->out.type, 1, sum->n);
  int32_t *slots = host_copy_of(with->on, sum->slots + token * sum->top_k, top_k * sizeof *slots);
  sample rows = {allocate(top_k, sizeof *rows.at), sum->top_k};
  for (int32_t j = 0; j < sum->top_k; j++) {
    rows.at[j] = larger(smaller(slots[j], sum->rows - 1), 0); /* verify_route judges it */
    slots[j] = j;
  }
  fp4_moe_sum_desc twin = {FP4_INIT(twin),     .tokens = 1, .top_k = sum->top_k,
                           .rows = sum->top_k, .n = sum->n, .slots = slots};
  twin.weights = host_copy_of(with->on, sum->weights + token * sum->top_k, top_k * sizeof(float));
  twin.in = gather_rows(with->on, with->cpu, &(source){&sum->in, 0, sum->rows, sum->n}, rows);
  twin.out = (fp4_matrix){.type = sum->out.type, .data = allocate(row_bytes, 1)};
  if (sum->addend.data)
    twin.addend =
        gather_rows(with->on, with->cpu, &(source){&sum->addend, 0, sum->tokens, sum->n}, (sample){&token, 1});
  require(with->cpu, fp4_moe_sum(with->cpu->handle, &twin, NULL, &with->cpu->error));
  char name[48];
  snprintf(name, sizeof name, "token %" PRId64 "'s sum", token);
  verify_bytes(with, name, token_address(sum, token), twin.out.data, row_bytes, result);
  free_gathered(&twin.in);
  free_gathered(&twin.out);
  free_gathered(&twin.addend);
  free((void *)twin.weights);
  free(rows.at);
  free(slots);
}

void verify_sum(const verifier *with, const fp4_moe_sum_desc *sum, verdict *result) {
  sample tokens = spread_sample(sum->tokens, with->rows);
  for (int64_t i = 0; i < tokens.count; i++)
    verify_token(with, sum, tokens.at[i], result);
  free(tokens.at);
}
