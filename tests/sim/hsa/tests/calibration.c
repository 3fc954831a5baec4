/* Runs five compiled kernels, whose source passed on an MI355X, and compares checksums that were computed elsewhere. */
#include "host.h"

#include <stdio.h>
#include <stdlib.h>

static uint32_t generator;

static uint32_t draw(void) {
  generator = 1664525 * generator + 1013904223;
  return generator >> 24;
}

static uint32_t crc32(const uint8_t *bytes, size_t size) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < size * 8; i++)
    crc = crc >> 1 ^ ((crc ^ bytes[i / 8] >> i % 8) & 1 ? 0xedb88320 : 0);
  return ~crc;
}

static bool has_checksum(const char *what, const void *memory, size_t size, uint32_t expected) {
  uint8_t *bytes = allocate_zeroed(size, 1);
  download(bytes, memory, size);
  const uint32_t found = crc32(bytes, size);
  free(bytes);
  printf("%-22s %08x, expected %08x\n", what, found, expected);
  return found == expected;
}

static void *make_activations(const host *gpu, size_t count) {
  uint16_t *values = allocate_zeroed(count, sizeof *values);
  generator = 1;
  for (size_t i = 0; i < count; i++) {
    const uint32_t high = draw();
    values[i] = (uint16_t)(high >> 7 << 15 | (125 + high % 4 + i / 32 % 3) << 7 | draw() % 128);
  }
  void *memory = upload(gpu, values, count * sizeof *values);
  free(values);
  return memory;
}

static void *make_bytes(const host *gpu, size_t count, uint32_t lowest, uint32_t range) {
  uint8_t *bytes = allocate_zeroed(count, 1);
  for (size_t i = 0; i < count; i++)
    bytes[i] = (uint8_t)(lowest + draw() % range);
  void *memory = upload(gpu, bytes, count);
  free(bytes);
  return memory;
}

static uint32_t scale_columns(uint32_t k) {
  return (k / 32 + 7) / 8 * 8;
}

typedef struct product {
  const char *name;
  uint32_t m, n, k, tile_columns, threads;
  bool takes_m;
  uint32_t checksum;
} product;

static bool run_product(const host *gpu, const product *it) {
  struct {
    void *a, *codes, *scales, *c;
    uint32_t sizes[3];
  } arguments = {.sizes = {it->takes_m ? it->m : it->n, it->takes_m ? it->n : it->k, it->k}};
  arguments.a = make_activations(gpu, it->m * it->k);
  arguments.codes = make_bytes(gpu, it->n * it->k / 2, 0, 256);
  arguments.scales = make_bytes(gpu, 256 * scale_columns(it->k), 126, 3);
  arguments.c = upload(gpu, NULL, 2 * it->m * it->n);
  const hsa_kernel_dispatch_packet_t packet =
      make_packet(gpu, it->name, (it->n + it->tile_columns - 1) / it->tile_columns, (it->m + 15) / 16, it->threads,
                  &arguments, sizeof arguments);
  send(gpu, &packet);
  finish(gpu);
  return has_checksum(it->name, arguments.c, 2 * it->m * it->n, it->checksum);
}

static bool run_quantizer(const host *gpu) {
  enum { M = 33, K = 96, THREADS = 64 };
  const uint32_t scale_bytes = 256 * scale_columns(K);
  struct {
    void *a, *codes, *scales;
    uint32_t sizes[9];
    uint16_t group_size;
  } arguments = {.sizes = {M, K, K, K / 2, scale_columns(K)}, .group_size = THREADS};
  arguments.a = make_activations(gpu, M * K);
  arguments.codes = upload(gpu, NULL, M * K / 2);
  arguments.scales = make_bytes(gpu, scale_bytes, 127, 1);
  const hsa_kernel_dispatch_packet_t packet =
      make_packet(gpu, "hip_quant_shuf", 1, K / 32, THREADS, &arguments, sizeof arguments);
  send(gpu, &packet);
  finish(gpu);
  return has_checksum("hip_quant_shuf codes", arguments.codes, M * K / 2, 0xb33c0087) &&
         has_checksum("hip_quant_shuf scales", arguments.scales, scale_bytes, 0x8ce5bce7);
}

int main(int count, char **arguments) {
  static const product products[] = {
      {"mxfp4_otf_m4_kernel", 4, 48, 512, 16, 256, false, 0xa5205e1d},
      {"mxfp4_otf_m32_kernel", 32, 48, 512, 16, 256, false, 0x416d778e},
      {"otf_m16_triple", 20, 48, 1152, 16, 512, true, 0xac0de1d9},
      {"otf_multi_n_4_4", 20, 80, 640, 64, 256, true, 0xe9309f1f},
  };
  REQUIRE(count == 2);
  llvm_wait_states_suffice = true;
  const host gpu = open_host(arguments[1]);
  bool passed = run_quantizer(&gpu);
  for (size_t i = 0; i < COUNT(products); i++)
    passed &= run_product(&gpu, &products[i]);
  return !passed;
}
