/* A case file may hold notes and tensors of its author's. One that was meant as an operand or a setting, and would be
 * passed over, is refused. */
#define _POSIX_C_SOURCE 200809L
#include "case_file.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS "_-. "
#define LONGEST 64

/* Each list has a space round every word. */
static const char keys[] = " op format out layout quantize activation act_alpha act_limit act_offset act_up_limit"
                           " norm_eps invariant precision top_k scoring groups top_groups normalize routed_scale ";
static const char key_starts[] = " act activation norm quantize out layout top routed ";
static const char key_ends[] = " alpha limit offset eps epsilon global scale invariant invariance ";
static const char tensors[] = " a b b2 bias bias2 a_scale b_scale b2_scale a_global b_global b2_global offsets norm"
                              " addend down router logits choices weights row_index ";
static const char tensor_starts[] = " a b bias down norm addend router logits choice choices offsets row residual ";
static const char tensor_ends[] = " scale scales global bias ";

static bool is_listed(const char *list, const char *text, size_t length) {
  for (const char *entry = list + 1; *entry; entry += strcspn(entry, " ") + 1)
    if (strcspn(entry, " ") == length && strncasecmp(entry, text, length) == 0)
      return true;
  return false;
}

/* Lower case, without separators. */
static void squash(const char *text, size_t length, char *squashed) {
  size_t used = 0;
  for (size_t i = 0; i < length && used + 1 < LONGEST; i++)
    if (!strchr(SEPARATORS, text[i]))
      squashed[used++] = (char)tolower((unsigned char)text[i]);
  squashed[used] = '\0';
}

/* Equal, or one slip apart: two letters swapped, or in a longer word one changed, added or dropped. */
static bool is_near(const char *given, const char *known) {
  size_t length = strlen(known);
  for (; *given && *given == *known; given++)
    known++;
  if (!*given && !*known)
    return true;
  if (length >= 4 && *given && *known && given[0] == known[1] && given[1] == known[0] && !strcmp(given + 2, known + 2))
    return true;
  return length >= 5 && ((*given && !strcmp(given + 1, known)) || (*known && !strcmp(given, known + 1)) ||
                         (*given && *known && !strcmp(given + 1, known + 1)));
}

static bool resembles_any(const char *list, const char *name) {
  char given[LONGEST];
  squash(name, strlen(name), given);
  for (const char *entry = list + 1; *entry; entry += strcspn(entry, " ") + 1) {
    char known[LONGEST];
    squash(entry, strcspn(entry, " "), known);
    if (is_near(given, known))
      return true;
  }
  return false;
}

/* Numbers after either word do not count, so b3 starts with b, and weight_scale_2 ends with scale. */
static bool starts_or_ends_with(const char *starts, const char *ends, const char *name) {
  size_t first = strcspn(name, SEPARATORS);
  while (first > 0 && isdigit((unsigned char)name[first - 1]))
    first--;
  size_t end = strlen(name);
  while (end > 0 && strchr(SEPARATORS "0123456789", name[end - 1]))
    end--;
  size_t last = end;
  while (last > 0 && !strchr(SEPARATORS, name[last - 1]))
    last--;
  return is_listed(starts, name, first) || is_listed(ends, name + last, end - last);
}

void case_refuse_stray_keys(const case_file *subject) {
  for (size_t i = 0; i < subject->file.metadata_count; i++) {
    const char *key = subject->file.metadata[i].key;
    if (!is_listed(keys, key, strlen(key)) &&
        (resembles_any(keys, key) || starts_or_ends_with(key_starts, key_ends, key)))
      die("%s: the key '%.100s' looks like a setting, but is none; the settings are:%.*s", subject->path, key,
          (int)strlen(keys) - 1, keys);
  }
}

/* Results kept for comparison, and a product's weights in a case that only quantises its activations. */
static bool is_harmless(const case_file *subject, const char *name) {
  return is_listed(" c c_scale ", name, strlen(name)) ||
         (subject->op == OP_QUANTIZE &&
          is_listed(" b b2 b_scale b2_scale b_global b2_global bias bias2 offsets ", name, strlen(name)));
}

void case_refuse_stray_tensors(const case_file *subject) {
  for (size_t i = 0; i < subject->file.count; i++) {
    const char *whole = subject->file.tensors[i].name;
    size_t digits = strspn(whole, "0123456789");
    const char *name = digits && whole[digits] && strchr(SEPARATORS, whole[digits]) ? whole + digits + 1 : whole;
    if (subject->is_read[i] || is_harmless(subject, name))
      continue;
    if (resembles_any(tensors, name) || resembles_any(keys, name) ||
        starts_or_ends_with(tensor_starts, tensor_ends, name))
      die("%s: tensor '%.100s' looks like an operand, but this case has none of that name; rename or remove it",
          subject->path, whole);
  }
}
