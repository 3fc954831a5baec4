/* Branches, exits, fences, and the controls of a grid and of its registers. */
#include "forms.h"

static void go_to(warp *w, const operand *label) {
  if (has(w->instruction, UNI) && w->active != w->path)
    fault(w, WHOLE_WARP, "the branch is not uniform: lanes %08x of %08x take it", w->active, w->path);
  jump(w, (uint32_t)label->value);
}

static void branch(warp *w, const instruction *in) {
  go_to(w, &in->operands[0]);
}

static void branch_by_index(warp *w, const instruction *in) {
  const uint32_t *indices = row(w, &in->operands[0]);
  for (uint32_t rest = w->active; rest; rest &= ~w->active) {
    uint32_t index = indices[__builtin_ctz(rest)];
    if (index >= in->operands[1].count)
      fault(w, __builtin_ctz(rest), "out of bounds: target %u of %u", index, in->operands[1].count);
    w->active = 0;
    FOR_LANES (lane, rest)
      w->active |= (uint32_t)(indices[lane] == index) << lane;
    go_to(w, &in->operands[1].elements[index]);
  }
}

static void leave(warp *w, const instruction *in) {
  (void)in;
  exit_lanes(w);
}

static void trap(warp *w, const instruction *in) {
  (void)in;
  fault(w, __builtin_ctz(w->active), "the kernel trapped");
}

static void nap(warp *w, const instruction *in) {
  (void)in;
  poll(w);
}

static void fence_async_proxy(warp *w, const instruction *in) {
  (void)in;
  fence_proxy(w);
}

static void wait_for_grids(warp *w, const instruction *in) {
  (void)in;
  observe(w->clock, FENCED, w->cluster->earlier_grids);
  w->block->waited_for_grid = true;
}

static void release_dependents(warp *w, const instruction *in) {
  (void)in;
  w->block->released_early |= !w->block->waited_for_grid;
}

static void set_register_count(warp *w, const instruction *in) {
  int wanted = (int)in->operands[0].value;
  int extra = wanted - w->register_count;
  if (has(in, INC) ? extra < 0 : extra > 0)
    fault(w, WHOLE_WARP, "asks for %d registers, but the warp has %d", wanted, w->register_count);
  if (extra > w->block->spare_registers) {
    retry_later(w);
    return;
  }
  w->block->spare_registers -= extra;
  w->register_count = wanted;
  wake_block(w->block);
}

const form control_forms[] = {
    {"bra", UNTYPED, "uni", branch, 0},
    {"brx.idx", UNTYPED, "uni", branch_by_index, 0},
    {"ret", UNTYPED, "uni", leave, 0},
    {"exit", UNTYPED, "", leave, 0},
    {"trap", UNTYPED, "", trap, 0},
    {"nanosleep", OF(U32), "", nap, 0},
    {"fence.proxy.async.global", UNTYPED, "", no_effect, 0},
    {"fence.proxy.async", UNTYPED, SHARED_SPACES, fence_async_proxy, 0},
    {"fence", UNTYPED, "sc mbarrier_init sync_restrict::shared::cta sync_restrict::shared::cluster" SCOPES ORDERS,
     no_effect, 0},
    {"membar", UNTYPED, "cta gl sys", no_effect, 0},
    {"griddepcontrol.wait", UNTYPED, "", wait_for_grids, 0},
    {"griddepcontrol.launch_dependents", UNTYPED, "", release_dependents, 0},
    {"setmaxnreg.sync.aligned", OF(U32), "inc dec", set_register_count, ALIGNED},
    {0},
};
