/* The plain C back end, which defines every result. Views have their defaults filled in. */
#ifndef FP4_CPU_H
#define FP4_CPU_H

#include "api/backend.h"

extern const fp4_backend_ops fp4_cpu_ops;

void fp4_cpu_multiply(const fp4_job *job);
float fp4_cpu_gate(const fp4_gate *gate, float x, float u);
void fp4_cpu_quantize(const fp4_convert_desc *convert);
void fp4_cpu_relayout(const fp4_convert_desc *convert);
void fp4_cpu_moe_route(const fp4_moe_route_desc *route);
void fp4_cpu_moe_sum(const fp4_moe_sum_desc *sum);

/* `count` values of a row from column `first`, before the global scale. Of FP4, whole blocks. */
void fp4_cpu_read_values(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t first, int64_t count,
                         float *values);
void fp4_cpu_clear_scale_padding(const fp4_matrix *matrix, int64_t rows, int64_t columns);

typedef void fp4_cpu_conversion(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns);
void fp4_cpu_each_entry(const fp4_convert_desc *convert, fp4_cpu_conversion *conversion);

/* The whole global scale. `expert` is 0 but for MoE weights. */
static inline float fp4_cpu_global(const fp4_matrix *matrix, int64_t expert) {
  return matrix->global_ptr ? matrix->global * matrix->global_ptr[expert] : matrix->global;
}

#endif
