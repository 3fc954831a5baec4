/* Routing tokens to experts, and summing what comes back. */
#include "api/layouts.h"
#include "api/numbers.h"
#include "cpu.h"

static bool is_expert(const fp4_moe_route_desc *route, int32_t choice) {
  return choice >= 0 && choice < route->experts;
}

/* A counting sort. */
void fp4_cpu_moe_route(const fp4_moe_route_desc *route) {
  int64_t count = route->tokens * route->top_k;
  int32_t next_row[FP4_MAX_EXPERTS + 1] = {0};
  for (int64_t i = 0; i < count; i++)
    if (is_expert(route, route->choices[i]))
      next_row[route->choices[i] + 1]++;
  for (int64_t expert = 0; expert < route->experts; expert++)
    next_row[expert + 1] += next_row[expert];
  memcpy(route->offsets, next_row, (size_t)(route->experts + 1) * sizeof *next_row);

  for (int64_t i = 0; i < count; i++) {
    int32_t choice = route->choices[i];
    int32_t row = is_expert(route, choice) ? next_row[choice]++ : -1;
    route->slots[i] = row;
    if (row >= 0)
      route->row_index[row] = (int32_t)(i / route->top_k);
  }
  for (int64_t row = next_row[route->experts]; row < count; row++)
    route->row_index[row] = -1;
}

static float weighted_sum(const fp4_moe_sum_desc *sum, int64_t token, int64_t column) {
  float total = 0;
  for (int64_t choice = token * sum->top_k; choice < (token + 1) * sum->top_k; choice++) {
    int32_t row = sum->slots[choice];
    if (row < 0 || row >= sum->rows)
      continue;
    float value = fp4_load_float(sum->in.type, fp4_data_at(&sum->in, sum->n, row, column));
    total += sum->weights ? sum->weights[choice] * value : value;
  }
  if (sum->addend.data)
    total += fp4_load_float(sum->addend.type, fp4_data_at(&sum->addend, sum->n, token, column));
  return total;
}

void fp4_cpu_moe_sum(const fp4_moe_sum_desc *sum) {
  for (int64_t token = 0; token < sum->tokens; token++)
    for (int64_t column = 0; column < sum->n; column++)
      fp4_store_float(sum->out.type, fp4_data_at(&sum->out, sum->n, token, column), weighted_sum(sum, token, column));
}
