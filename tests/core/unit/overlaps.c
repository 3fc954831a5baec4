/* A call is refused exactly when an output shares a byte with something else: against painting the bytes. */
#include "tests/core/support/random.h"
#include "tests/core/support/support.h"

#include <string.h>

enum { SPACE = 1 << 16, K = 32, MOST_GROUPS = 300 };

static fp4_device *cpu;
static generator source = {1};
static _Alignas(16) uint8_t space[SPACE];
static uint8_t marks[SPACE];
static const uint8_t weights[64 * K];

/* Few distinct strides, so that views often interleave. */
static fp4_matrix draw_view(int64_t rows, int64_t columns, int64_t reach) {
  fp4_matrix view = {.type = FP4_F16, .data = space + 2 * random_between(&source, 0, reach)};
  view.row_stride = most_of(2 * columns, RANDOM_CHOICE(&source, 0, 66, 128, 128, 192, 256, 256));
  view.batch_stride = rows * view.row_stride + RANDOM_CHOICE(&source, 0, 0, 64, 256, 1024);
  return view;
}

/* Says whether any of the view's bytes was marked, and marks them if it is written. */
static bool touch(const fp4_matrix *view, int64_t rows, int64_t columns, int64_t count, bool is_written) {
  bool was_marked = false;
  for (int64_t row = 0; row < count * rows; row++) {
    uint8_t *first =
        marks + ((const uint8_t *)view->data - space) + row / rows * view->batch_stride + row % rows * view->row_stride;
    was_marked |= memchr(first, 1, 2 * (size_t)columns) != NULL;
    if (is_written)
      memset(first, 1, 2 * (size_t)columns);
  }
  return was_marked;
}

static fp4_gemm_desc draw_gemm(int64_t most_rows, int64_t reach) {
  fp4_gemm_desc gemm = {FP4_INIT(gemm), .m = random_between(&source, 1, most_rows), .k = K, .batch = 1};
  gemm.n = random_between(&source, 1, 12);
  gemm.a = draw_view(gemm.m, K, reach);
  gemm.b = (fp4_matrix){.type = FP4_MXFP4, .data = weights, .scales = weights};
  gemm.c = draw_view(gemm.m, gemm.n, reach);
  return gemm;
}

static bool judge(fp4_status status, const fp4_error *error, bool overlaps, int number) {
  EXPECT_THAT(overlaps ? status == FP4_ERROR_ARGUMENT && strstr(error->message, "overlaps") : status == FP4_OK,
              "case %d %s, but: %s", number, overlaps ? "overlaps" : "is apart", status ? error->message : "accepted");
  return overlaps;
}

static bool try_batch(int number) {
  fp4_gemm_desc gemm = draw_gemm(6, 400);
  gemm.batch = random_between(&source, 1, 3);
  touch(&gemm.c, gemm.m, gemm.n, gemm.batch, true);
  fp4_error error = {0};
  return judge(fp4_gemm(cpu, &gemm, NULL, &error), &error, touch(&gemm.a, gemm.m, K, gemm.batch, false), number);
}

/* Groups that are apart, but for one operand whose place is drawn blindly. */
static bool try_groups(int number) {
  static fp4_gemm_desc groups[MOST_GROUPS];
  int64_t count = one_in(&source, 30) ? random_between(&source, 100, MOST_GROUPS) : random_between(&source, 2, 20);
  for (int64_t i = 0; i < count; i++) {
    do
      groups[i] = draw_gemm(3, 80 * count);
    while (touch(&groups[i].c, groups[i].m, groups[i].n, 1, false));
    touch(&groups[i].c, groups[i].m, groups[i].n, 1, true);
    groups[i].a.data = space + SPACE - 1024;
  }
  fp4_gemm_desc *blind = &groups[random_between(&source, 0, count - 1)];
  *(one_in(&source, 2) ? &blind->a.data : &blind->c.data) = space + 2 * random_between(&source, 0, 80 * count);
  memset(marks, 0, sizeof marks);
  bool overlaps = false;
  for (int64_t i = 0; i < count; i++)
    overlaps |= touch(&groups[i].c, groups[i].m, groups[i].n, 1, true);
  overlaps |= touch(&blind->a, blind->m, K, 1, false);
  fp4_grouped_desc grouped = {FP4_INIT(grouped), .count = count, .groups = groups};
  fp4_error error = {0};
  return judge(fp4_grouped(cpu, &grouped, NULL, &error), &error, overlaps, number);
}

static void run(bool (*try_case)(int), int cases) {
  int overlapping = 0;
  for (int number = 0; number < cases; number++) {
    memset(marks, 0, sizeof marks);
    overlapping += try_case(number);
  }
  EXPECT(overlapping > cases / 10 && overlapping < cases * 9 / 10);
}

int main(void) {
  cpu = open_device("cpu");
  run(try_batch, 20000);
  run(try_groups, 3000);
  close_device(cpu);
  return finish_expectations();
}
