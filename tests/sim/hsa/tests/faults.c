/* Plants each kind of fault, in a kernel or in the host's use of the runtime, and requires the simulator to name it. */
#include "workshop.h"

#define THREADS 128
#define BYTES 1024

typedef struct planted_fault {
  const char *message, *before, *variants[2], *after, *directives[2];
} planted_fault;

static const planted_fault planted[] = {
#define PLANT(message, before, right, wrong, after) {message, before, {right, wrong}, after, {"", ""}},
#define PLANT_DESCRIPTOR(message, right, wrong) {message, "", {"", ""}, "", {right, wrong}},
#include "faults.def"
};

/* Kernel 2n is fault n's right variant and 2n + 1 its wrong one. The next copies its first buffer to its second. */
#define COPY_KERNEL (2 * (int)COUNT(planted))
#define GREEDY_KERNEL (COPY_KERNEL + 1)

static host gpu;
static void *buffers[2];

static void write_kernels(FILE *text) {
  static const char start[] = "s_load_dwordx4 s[4:7], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; v_xor_b32 v2, 256, v1;"
                              "v_lshl_add_u32 v3, s2, 9, v1; .irp i,4,6,8,10; v_mov_b64 v[\\i:\\i+1], 0; .endr;"
                              "s_waitcnt 0; s_nop 1";
  for (int i = 0; i < COPY_KERNEL; i++) {
    const planted_fault *it = &planted[i / 2];
    write_kernel(text, i, it->directives[i % 2],
                 (const char *const[]){start, it->before, it->variants[i % 2], it->after, "s_endpgm", NULL});
  }
  write_kernel(text, COPY_KERNEL, "",
               (const char *const[]){start, "global_load_dword v12, v3, s[4:5]; s_waitcnt 0",
                                     "global_store_dword v3, v12, s[6:7]; s_endpgm", NULL});
  write_kernel(text, GREEDY_KERNEL, ".amdhsa_next_free_vgpr 264; .amdhsa_accum_offset 256; .amdhsa_next_free_sgpr 8",
               (const char *const[]){"s_endpgm", NULL});
}

static void run_kernel(const void *number) {
  run_numbered(&gpu, *(const int *)number, 2, THREADS, buffers, sizeof buffers);
}

static hsa_kernel_dispatch_packet_t packet_for(int number, void *from, void *to) {
  return numbered_packet(&gpu, number, 2, THREADS, (void *[]){from, to}, sizeof buffers);
}

/* Each of these behaves well unless `wrong`. */

static void reuse_kernargs(bool wrong) {
  const hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);
  send(&gpu, &packet);
  /* The packet's leaving the ring is not enough. */
  while (hsa_queue_load_read_index_scacquire(gpu.queue) == 0)
    continue;
  if (!wrong)
    finish(&gpu);
  memcpy(packet.kernarg_address, (void *[]){buffers[1], buffers[0]}, sizeof buffers);
  send(&gpu, &packet);
}

static void drop_barrier_bit(bool wrong) {
  hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);
  send(&gpu, &packet);
  packet = packet_for(COPY_KERNEL, buffers[1], buffers[0]);
  packet.header ^= (uint16_t)(wrong << HSA_PACKET_HEADER_BARRIER);
  send(&gpu, &packet);
}

static void overrun_queue(bool wrong) {
  const hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);
  for (uint32_t i = 0; i < gpu.queue->size + wrong; i++)
    publish(&gpu, hsa_queue_add_write_index_scacq_screl(gpu.queue, 1), &packet);
}

static void overwrite_packet(bool wrong) {
  const hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);
  publish(&gpu, hsa_queue_add_write_index_scacq_screl(gpu.queue, 1), &packet);
  ((hsa_kernel_dispatch_packet_t *)gpu.queue->base_address)->grid_size_x += wrong;
}

static void ring_early(bool wrong) {
  if (wrong)
    hsa_signal_store_screlease(gpu.queue->doorbell_signal,
                               (int64_t)hsa_queue_add_write_index_scacq_screl(gpu.queue, 1));
}

static void send_and_settle(bool wrong) {
  hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);
  packet.completion_signal = gpu.done;
  send(&gpu, &packet);
  while (!wrong && hsa_signal_load_scacquire(gpu.done))
    continue;
}

static void rearm_signal(bool wrong) {
  send_and_settle(wrong);
  hsa_signal_silent_store_relaxed(gpu.done, 1);
}

static void unload_early(bool wrong) {
  send_and_settle(wrong);
  hsa_executable_destroy(gpu.executable);
}

static void free_early(bool wrong) {
  const hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);
  send(&gpu, &packet);
  if (!wrong)
    finish(&gpu);
  hsa_amd_memory_pool_free(buffers[1]);
}

#define SPOIL(name, statement)                                                                                         \
  static void name(bool wrong) {                                                                                       \
    hsa_kernel_dispatch_packet_t packet = packet_for(COPY_KERNEL, buffers[0], buffers[1]);                             \
    if (wrong)                                                                                                         \
      (statement);                                                                                                     \
    send(&gpu, &packet);                                                                                               \
  }
SPOIL(count_workgroups, packet.grid_size_x = 2)
SPOIL(zero_unused_size, packet.grid_size_z = 0)
SPOIL(set_reserved, packet.reserved2 = 1)
SPOIL(drop_fences, packet.header &= 0x1ff)
SPOIL(forget_lds, packet.group_segment_size = 0)
SPOIL(exceed_lds, packet.group_segment_size = 160 * 1024 + 1)
SPOIL(exceed_threads, packet.workgroup_size_x = 1088)
SPOIL(exceed_registers, packet = numbered_packet(&gpu, GREEDY_KERNEL, 1, 320, buffers, sizeof buffers))
SPOIL(point_at_code, packet.kernel_object += 4)
SPOIL(pass_host_arguments, packet.kernarg_address = buffers)
SPOIL(misalign_arguments, packet.kernarg_address = (char *)packet.kernarg_address + 8)

typedef struct misuse {
  void (*action)(bool wrong);
  const char *message; /* NULL to behave well */
} misuse;

static const misuse misuses[] = {
    {reuse_kernargs, "kernarg slot was reused before the dispatch completed"},
    {drop_barrier_bit, "no barrier bit"},
    {overrun_queue, "full queue"},
    {overwrite_packet, "changed after its doorbell"},
    {ring_early, "before its packet's header"},
    {rearm_signal, "set again before its packet completed"},
    {unload_early, "destroyed while one of its kernels"},
    {free_early, "out of bounds"},
    {count_workgroups, "it counts work-items"},
    {zero_unused_size, "unused dimensions"},
    {set_reserved, "reserved field"},
    {drop_fences, "neither agent nor system scope"},
    {forget_lds, "group_segment_size is 0"},
    {exceed_lds, "group_segment_size is 163841"},
    {exceed_threads, "1 to 1024 work-items"},
    {exceed_registers, "more registers than a compute unit has"},
    {point_at_code, "kernel_object"},
    {pass_host_arguments, "not in kernarg memory"},
    {misalign_arguments, "not aligned to 16"},
};

static void run_misuse(const void *argument) {
  const misuse *it = argument;
  it->action(it->message != NULL);
  finish(&gpu);
}

static bool tells_apart(void (*action)(const void *), const void *right, const void *wrong, const char *message) {
  const outcome clean = run_apart(action, right);
  if (clean.status)
    printf("FALSE ALARM beside \"%s\": status %d, %s\n", message, clean.status, clean.message);
  const outcome spoiled = run_apart(action, wrong);
  return was_caught(&spoiled, message) && !clean.status;
}

int main(void) {
  source_file source = begin_source("faults.s");
  write_kernels(source.text);
  gpu = open_host(build_source(&source));
  buffers[0] = upload(&gpu, (uint8_t[BYTES]){0}, BYTES);
  buffers[1] = upload(&gpu, NULL, BYTES);
  int failures = 0;
  for (int i = 0; i < COPY_KERNEL; i += 2)
    failures += !tells_apart(run_kernel, &i, &(int){i + 1}, planted[i / 2].message);
  for (const misuse *it = misuses; it < misuses + COUNT(misuses); it++)
    failures += !tells_apart(run_misuse, &(misuse){.action = it->action}, it, it->message);
  printf("%zu faults, %d failed\n", COUNT(planted) + COUNT(misuses), failures);
  return failures != 0;
}
