/* Bank conflicts in the LDS. An access is served in phases of certain lanes, and takes a further cycle for each further
 * word that one phase wants from one bank.
 *
 * The phases of ds_read_b64, b96 and b128 and of ds_write_b64 are those measured on CDNA4 in "HipKittens: Fast and
 * Furious AMD Kernels", table 5. Those of ds_write_b128 are from Composable Kernel's manual. The rest get halves of a
 * wave and 32 banks, as on earlier GPUs: what is free of conflicts there is so with 64 banks too. */
#include "wave.h"

enum { MAX_BANKS = 64 };

typedef struct schedule {
  uint32_t banks;
  uint32_t phases[4]; /* the lanes of each in the lower half of a wave; the upper half repeats them */
} schedule;

static schedule schedule_of(uint32_t size, bool reads) {
  if (size <= 4)
    return (schedule){32, {0xffffffff}};
  if (size == 8)
    return reads ? (schedule){64, {0xffffffff}} : (schedule){32, {0x0000ffff, 0xffff0000}};
  if (!reads)
    return (schedule){32, {0x000000ff, 0x0000ff00, 0x00ff0000, 0xff000000}};
  if (size == 12)
    return (schedule){32, {0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000}};
  return (schedule){64, {0x0ff0f00f, 0xf00f0ff0}};
}

static uint32_t phase_conflicts(const uint32_t *addresses, uint64_t lanes, uint32_t size, uint32_t banks) {
  uint32_t words[MAX_BANKS][LANES / 2];
  uint32_t counts[MAX_BANKS] = {0};
  uint32_t cycles = 1;
  for (; lanes; lanes &= lanes - 1) {
    const uint32_t address = addresses[first_lane(lanes)];
    for (uint32_t word = address / 4; word <= (address + size - 1) / 4; word++) {
      const uint32_t bank = word % banks;
      uint32_t seen = 0;
      while (seen < counts[bank] && words[bank][seen] != word)
        seen++;
      if (seen == counts[bank])
        words[bank][counts[bank]++] = word;
      cycles = counts[bank] > cycles ? counts[bank] : cycles;
    }
  }
  return cycles - 1;
}

uint32_t count_bank_conflicts(const uint32_t *addresses, uint64_t lanes, uint32_t size, bool reads) {
  const schedule served = schedule_of(size, reads);
  uint32_t conflicts = 0;
  for (int half = 0; half < LANES; half += LANES / 2)
    for (size_t i = 0; i < COUNT(served.phases) && served.phases[i]; i++)
      conflicts += phase_conflicts(addresses, lanes & (uint64_t)served.phases[i] << half, size, served.banks);
  return conflicts;
}
