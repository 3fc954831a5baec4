#!/bin/sh
# usage: offsets.sh HEADER [CC_OPTION...]
# Prints what an assembler needs of a C header, and of the project's headers that it includes, as #define lines: their
# own macros, and for each struct whose tag is in capitals, TAG_FIELD for each field's offset and TAG_BYTES for its size.
# The C compiler works the numbers out. The options go to the preprocessor, as -MMD does.
set -eu
header=$1
shift
source=$(cc -std=c11 -E -dD -I. "$@" -x c "$header" | awk '
  /^# [0-9]+ "/ { own = $3 !~ /^"[\/<]/; next }
  own && /^#define /
  own && !/^#/ { text = text " " $0 }
  END {
    print "void offsets(void) {"
    while (match(text, /struct [A-Z][A-Z0-9_]* [{][^}]*[}]/)) {
      body = substr(text, RSTART + 7, RLENGTH - 8)
      text = substr(text, RSTART + RLENGTH)
      tag = body
      sub(/ .*/, "", tag)
      gsub(/\[[^]]*\]/, "", body)
      count = split(body, fields, /[,;]/)
      for (i = 1; i < count; i++) {
        sub(/.*[^A-Za-z0-9_]/, "", fields[i])
        print "TELL(" tag "_" toupper(fields[i]) ", __builtin_offsetof(struct " tag ", " fields[i] "));"
      }
      print "TELL(" tag "_BYTES, sizeof(struct " tag "));"
    }
    print "}"
  }')
printf '%s\n' "$source" | grep '^#define '
assembly=$(printf '%s\n' "$source" | grep -v '^#define ' | cc -std=c11 -S -o - -I. -include "$header" \
  -D'TELL(name, value)=__asm__ volatile(".ascii \"TOLD " #name " %c0\"" : : "i"(value))' -x c -)
printf '%s\n' "$assembly" | sed -n 's/.*"TOLD \([A-Z0-9_]*\) \([0-9]*\)".*/#define \1 \2/p'
