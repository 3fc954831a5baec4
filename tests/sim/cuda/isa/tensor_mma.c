/* tcgen05: the block-scaled MMAs, the copy of their scales, and commit. The first two work when they are issued, and
 * what they touched stays out of reach until a commit's late arrival has been waited for. */
#include "descriptor.h"
#include "forms.h"
#include "mbarrier.h"
#include "numbers.h"
#include "product.h"
#include "tensor_memory.h"

enum { WIDEST_TILE = 256, WORDS_PER_CHUNK = 4, SCALE_ID_SHIFT = 30 };
enum { BYTES_OF_E4M3 = 0, BYTES_OF_E2M1 = 5 }; /* the types of kind::mxf8f6f4 that are modelled */

typedef struct mma_shape {
  uint32_t columns;
  ptx_type scale_type;
  bool four_scales, in_bytes;
  uint32_t types[2];
  uint32_t first_byte[2]; /* of A's scale word, and of B's */
  bool negated[2];
} mma_shape;

static mma_shape decode_shape(const accessor *by, uint32_t bits) {
  const instruction *in = by->warp->instruction;
  const bool in_bytes = has(in, IN_BYTES);
  const uint32_t fixed = 1U << 27 | (in_bytes ? 0 : 1U << 7 | 1U << 10); /* M = 128, and E2M1 twice */
  const uint32_t fields =
      1U << 5 | 3U << 13 | 0x7fU << 17 | 1U << 30 | (in_bytes ? 1U << 4 | 0x3fU << 7 | 1U << 29 : 0);
  mma_shape shape = {.columns = (bits >> 17 & 0x3f) * 8,
                     .scale_type = bits >> 23 & 1 ? UE8M0 : UE4M3,
                     .four_scales = has(in, BLOCK16) || has(in, SCALE_4X),
                     .in_bytes = in_bytes,
                     .types = {bits >> 7 & 7, bits >> 10 & 7},
                     .first_byte = {bits >> 29 & 3, bits >> 4 & 3},
                     .negated = {bits >> 13 & 1, bits >> 14 & 1}};
  const char *problem = NULL;
  if ((bits & ~fields) != fixed)
    problem = "invalid or unknown bits";
  else if (shape.columns == 0 || shape.columns > WIDEST_TILE)
    problem = "an N that is not from 8 to 256";
  else if (shape.four_scales && (shape.first_byte[0] || shape.first_byte[1]))
    problem = "a scale id, though blocks of 16 use the whole word";
  else if (!shape.four_scales && shape.scale_type == UE4M3)
    problem = "ue4m3 scales for blocks of 32";
  for (int side = 0; in_bytes && side < 2; side++)
    if (shape.types[side] != BYTES_OF_E4M3 && shape.types[side] != BYTES_OF_E2M1)
      problem = "a type that is not modelled";
  if (problem)
    fault(by->warp, by->lane, "the instruction descriptor 0x%08x has %s", bits, problem);
  return shape;
}

/* Shared memory is read through the asynchronous proxy, and needs no tcgen05 fence. */
static accessor through_proxy(const accessor *by) {
  accessor reader = *by;
  reader.clock = by->warp->clock;
  reader.view = FENCED;
  return reader;
}

static void read_codes(const shared_matrix *m, uint32_t index, const mma_shape *shape, int side, float *values,
                       size_t step) {
  uint32_t sign = shape->negated[side] ? 8 : 0;
  bool in_fp8 = shape->in_bytes && shape->types[side] == BYTES_OF_E4M3;
  bool padded = shape->in_bytes && !in_fp8;
  for (uint32_t chunk = 0; chunk < 2; chunk++) {
    const uint8_t *bytes = (padded ? read_padded_codes : read_along_k)(m, index, chunk);
    for (size_t i = 0; in_fp8 && i < GRANULE; i++, values += step)
      *values = (float)decode_real(format_of(E4M3), bytes[i] ^ sign << 4);
    for (size_t i = 0; !in_fp8 && i < (padded ? GRANULE / 2 : GRANULE); i++, values += 2 * step) {
      values[0] = e2m1_values[(bytes[i] & 15U) ^ sign];
      values[step] = e2m1_values[(uint32_t)bytes[i] >> 4 ^ sign];
    }
  }
}

static void read_scales(const accessor *by, const mma_shape *shape, int side, uint32_t word, double *scales,
                        size_t step) {
  for (int g = 0; g < (shape->in_bytes ? 1 : SCALE_GROUPS); g++)
    if (!decode_scale(word, shape->scale_type, shape->four_scales, shape->first_byte[side], g, &scales[g * step]))
      fault(by->warp, by->lane, "a ue4m3 scale has its top bit set, which the ISA leaves undefined");
}

typedef struct product_operands {
  mma_shape shape;
  uint32_t sums;
  uint32_t a_scales;
  uint32_t b_scales;
  bool accumulate;
  shared_matrix a;
  fp4_columns b[WIDEST_TILE / TILE_COLUMNS];
} product_operands;

/* Each quarter of the rows has its own copy of B's scales, and its own column of A's. */
static void multiply_quarter(const accessor *by, product_operands *p, uint32_t quarter) {
  const warp *w = by->warp;
  uint32_t first = quarter * LANES;
  touch_tensor(by, p->a_scales + (first << 16) + quarter, LANES, 1, LOAD);
  for (uint32_t n = 0; n < p->shape.columns; n++) {
    uint32_t word = *tensor_word(w, p->b_scales, first + n % LANES, n / LANES);
    if (quarter == 0 || word != *tensor_word(w, p->b_scales, first - LANES + n % LANES, n / LANES))
      read_scales(by, &p->shape, 1, word, &p->b[n / TILE_COLUMNS].scale[0][n % TILE_COLUMNS], TILE_COLUMNS);
  }
  for (uint32_t m = first; m < first + LANES; m++) {
    fp4_row a;
    read_codes(&p->a, m, &p->shape, 0, a.value, 1);
    read_scales(by, &p->shape, 0, *tensor_word(w, p->a_scales, m, quarter), a.scale, 1);
    for (uint32_t n = 0; n < p->shape.columns; n += TILE_COLUMNS) {
      float sums[TILE_COLUMNS] = {0};
      if (p->accumulate)
        memcpy(sums, tensor_word(w, p->sums, m, n), sizeof sums);
      (p->shape.in_bytes ? multiply_one_block : multiply_fp4)(&a, &p->b[n / TILE_COLUMNS], sums);
      memcpy(tensor_word(w, p->sums, m, n), sums, sizeof sums);
    }
  }
}

/* CUTLASS carries a scale id in the address's top two bits, and leaves it there. */
static uint32_t scale_address(const accessor *by, const operand *o, uint32_t scale_id) {
  uint32_t address = tensor_address(by->warp, o, (uint32_t)by->lane);
  return address >> SCALE_ID_SHIFT == scale_id ? address - (scale_id << SCALE_ID_SHIFT) : address;
}

static void check_scale_addresses(const accessor *by, const product_operands *p) {
  /* B's scales have worked at a multiple of 2 on a B200; a GB300 is reported to need 4. */
  check_alignment(by, p->b_scales, settings.gpu.capability == 100 ? 2 : 4, "the address of B's scales");
  check_alignment(by, p->a_scales, 4, "the address of A's scales");
  if (p->a_scales >> 16)
    fault(by->warp, by->lane, "out of bounds: A's scales do not start at lane 0");
}

static void multiply_lane(const accessor *by, const operand *o) {
  const warp *w = by->warp;
  uint32_t lane = (uint32_t)by->lane;
  accessor reader = through_proxy(by);
  product_operands p;
  p.shape = decode_shape(by, (uint32_t)lane_value(w, &o[3], lane));
  p.sums = tensor_address(w, &o[0], lane);
  p.a_scales = scale_address(by, &o[4], p.shape.first_byte[0]);
  p.b_scales = scale_address(by, &o[5], p.shape.first_byte[1]);
  p.accumulate = get_predicate(w, &o[6]) >> lane & 1;
  p.a = blackwell_matrix(&reader, lane_value(w, &o[1], lane));
  check_scale_addresses(by, &p);
  touch_tensor(by, p.sums, TENSOR_LANES, p.shape.columns, p.accumulate ? UPDATE : STORE);
  touch_tensor(by, p.b_scales, TENSOR_LANES, (p.shape.columns + LANES - 1) / LANES, LOAD);
  shared_matrix b = blackwell_matrix(&reader, lane_value(w, &o[2], lane));
  for (uint32_t n = 0; n < p.shape.columns; n++)
    read_codes(&b, n, &p.shape, 1, &p.b[n / TILE_COLUMNS].value[0][n % TILE_COLUMNS], TILE_COLUMNS);
  for (uint32_t quarter = 0; quarter < QUARTERS; quarter++)
    multiply_quarter(by, &p, quarter);
}

static void copy_lane(const accessor *by, const operand *o) {
  const warp *w = by->warp;
  uint32_t address = tensor_address(w, &o[0], (uint32_t)by->lane);
  accessor reader = through_proxy(by);
  shared_matrix source = blackwell_matrix(&reader, lane_value(w, &o[1], (uint32_t)by->lane));
  check_alignment(by, address, WORDS_PER_CHUNK, "the tensor address");
  touch_tensor(by, address, TENSOR_LANES, WORDS_PER_CHUNK, STORE);
  for (uint32_t r = 0; r < LANES; r++) {
    const uint8_t *chunk = read_along_k(&source, r, 0);
    for (uint32_t quarter = 0; quarter < QUARTERS; quarter++)
      memcpy(tensor_word(w, address, quarter * LANES + r, 0), chunk, GRANULE);
  }
}

/* Runs an operation that the pipeline keeps behind this warp's earlier copies and MMAs. */
static void run_pipelined(const accessor *by, void (*operation)(const accessor *, const operand *)) {
  const tensor_queues *queues = by->warp->tensor;
  stamp *products = &queues->view->latest[queues->products >> TIME_BITS][SEEN];
  stamp *copies = &queues->view->latest[queues->copies >> TIME_BITS][SEEN];
  stamp saved[] = {*products, *copies};
  observe(queues->view, SEEN, queues->products);
  observe(queues->view, SEEN, queues->copies);
  operation(by, by->warp->instruction->operands);
  *products = saved[0];
  *copies = saved[1];
}

static void multiply(warp *w, const instruction *in) {
  if (in->operands[1].kind == ADDRESS)
    fault(w, WHOLE_WARP, "A in tensor memory is not modelled");
  FOR_LANES (lane, w->active) {
    accessor by = issue_tensor_access(w, (int)lane, &tensor_queues_of(w)->products, "a tcgen05.mma of warp");
    run_pipelined(&by, multiply_lane);
  }
}

/* The ISA does not promise that a copy stays behind the MMAs that read what it overwrites. */
static void copy(warp *w, const instruction *in) {
  FOR_LANES (lane, w->active) {
    accessor by = issue_tensor_access(w, (int)lane, &tensor_queues_of(w)->copies, "a tcgen05.cp of warp");
    if (waived(WAIVE_MMA_THEN_COPY))
      run_pipelined(&by, copy_lane);
    else
      copy_lane(&by, in->operands);
  }
}

static void complete_commit(event *e) {
  location at;
  memcpy(&at, e->payload, sizeof at);
  if (at.address >> RANK_SHIFT == e->warp->block->rank && !e->warp->block->live_warps)
    return;
  accessor by = by_event(e);
  mbarrier *barrier = find_mbarrier(&by, at);
  join_clock(e->warp->cluster, barrier->arriving, e->clock);
  arrive(&by, barrier, 1);
}

static void commit(warp *w, const instruction *in) {
  const tensor_queues *queues = tensor_queues_of(w);
  FOR_LANES (lane, w->active) {
    /* Only the low word counts: Triton passes a shared address where the ISA asks for a generic one. */
    location at = locate(w, &in->operands[0], SHARED_CLUSTER, lane);
    FOR_LANES (rank, has(in, MULTICAST) ? multicast_mask(w, &in->operands[1], lane) : 1) {
      location target = has(in, MULTICAST) ? in_rank(at, rank) : at;
      event *e = defer(w, (int)lane, complete_commit);
      e->in_order = true;
      observe(e->clock, FENCED, queues->products);
      observe(e->clock, FENCED, queues->copies);
      memcpy(e->payload, &target, sizeof target);
    }
  }
}

const form tensor_mma_forms[] = {
    {"tcgen05.mma.cta_group::1.block_scale", UNTYPED,
     "kind::mxf4 kind::mxf4nvf4 block16 block32 scale_vec::2X scale_vec::4X", multiply, 0},
    {"tcgen05.mma.cta_group::1.block_scale.kind::mxf8f6f4", UNTYPED, "block32 scale_vec::1X", multiply, 0},
    {"tcgen05.cp.cta_group::1.32x128b.warpx4", UNTYPED, "", copy, 0},
    {"tcgen05.commit.cta_group::1.mbarrier::arrive::one", OF(B64), "shared::cluster multicast::cluster", commit, 0},
    {0},
};
