/* The plain C back end, which defines every result. Views have their defaults filled in. */
#ifndef FP4_CPU_H
#define FP4_CPU_H

#include "api/layouts.h"

extern const fp4_backend_ops fp4_cpu_ops;

void fp4_cpu_multiply(const fp4_job *job);
/* The gate's two factors. */
double fp4_cpu_activate(const fp4_gate *gate, double x);
double fp4_cpu_up_factor(const fp4_gate *gate, double u);
/* What a norm multiplies a row by, besides its weights. */
double fp4_cpu_inverse_rms(const fp4_matrix *matrix, int64_t columns, int64_t row, float epsilon);
/* Norms `count` values of a row, from column `first`. */
void fp4_cpu_apply_norm(const fp4_norm *norm, double inverse_rms, int64_t first, int64_t count, float *values);
void fp4_cpu_quantize(const fp4_convert_desc *convert);
void fp4_cpu_relayout(const fp4_convert_desc *convert);
void fp4_cpu_moe_route(const fp4_moe_route_desc *route);
void fp4_cpu_moe_sum(const fp4_moe_sum_desc *sum);
void fp4_cpu_moe_choose(const fp4_choice_job *job);

/* `count` values of a row from column `first`, before the global scale. Of FP4, whole blocks. */
void fp4_cpu_read_values(const fp4_matrix *matrix, int64_t columns, int64_t row, int64_t first, int64_t count,
                         float *values);
void fp4_cpu_clear_scale_padding(const fp4_matrix *matrix, int64_t rows, int64_t columns);

typedef void fp4_cpu_conversion(const fp4_matrix *from, const fp4_matrix *to, int64_t rows, int64_t columns);
void fp4_cpu_each_entry(const fp4_convert_desc *convert, fp4_cpu_conversion *conversion);

/* The largest finite magnitude among `count` values, or `peak` if that is larger. */
float fp4_cpu_peak(const float *values, int64_t count, float peak);

/* The global scale of a batch entry or an expert, as a quantiser takes it. */
static inline float fp4_cpu_global(const fp4_matrix *matrix, int64_t index) {
  return matrix->global * fp4_pointed_global(matrix, index);
}

/* All of a row's multipliers. Their product cannot leave float64's range. */
static inline double fp4_cpu_multiplier(const fp4_matrix *matrix, int64_t index, int64_t row) {
  return (double)matrix->global * fp4_pointed_global(matrix, index) * fp4_row_global(matrix, row);
}

#endif
