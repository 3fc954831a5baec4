/* RMSNorm. */
#include "api/numbers.h"
#include "cpu.h"
#include "functions.h"

double fp4_cpu_inverse_rms(const fp4_matrix *matrix, int64_t columns, int64_t row, float epsilon) {
  double squares = 0;
  for (int64_t column = 0; column < columns; column++) {
    double value = fp4_load_float(matrix->type, fp4_data_at(matrix, columns, row, column));
    squares += value * value;
  }
  return 1 / fp4_sqrt(squares / (double)columns + epsilon);
}

void fp4_cpu_apply_norm(const fp4_norm *norm, double inverse_rms, int64_t first, int64_t count, float *values) {
  const uint8_t *weights = (const uint8_t *)norm->weight + first * fp4_element_size(norm->type);
  for (int64_t i = 0; i < count; i++)
    values[i] =
        (float)(values[i] * inverse_rms * fp4_load_float(norm->type, weights + i * fp4_element_size(norm->type)));
}
