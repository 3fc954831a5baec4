#!/bin/sh
# Run by every `ninja`: finds the tools and records them, touching only the records that change.
# Options come from the environment and are remembered until they are set again:
#   FP4_TARGETS           GPU targets, separated by spaces or commas; `all` (the default) or `none`
#   CC, AR                the host compiler, which may be a cross compiler, and its archiver
#   CFLAGS, LDFLAGS       extra flags
#   PTXAS, LLVM_MC, LLD   the assemblers, where they are not on PATH or where tools/setup.sh puts them. A PTXAS, of
#                         release 12.9 or 13.0, assembles every target that it can
#   FP4_REQUIRE_TARGETS   if 1, a missing assembler is an error; not remembered
set -eu
host_dir=$1 variant_cc=$2
all_targets=$(tools/build/targets.sh targets | xargs)
own_tools=${XDG_DATA_HOME:-${HOME:-/nonexistent}/.local/share}/libfp4/bin
mkdir -p build/config/options "$host_dir/config"

fail() {
  echo "libfp4: $*" >&2
  exit 1
}

record() { # FILE TEXT
  [ -f "$1" ] && [ "$(cat "$1")" = "$2" ] || printf '%s\n' "$2" >"$1"
}

option() { # NAME DEFAULT
  file=build/config/options/$1
  if value=$(printenv "$1"); then record "$file" "$value"; fi
  if [ -s "$file" ] && [ -n "$(cat "$file")" ]; then cat "$file"; else printf '%s\n' "$2"; fi
}

quoted() {
  printf "'%s'" "$(printf '%s' "$1" | sed "s/'/'\\\\''/g")"
}

find_tool() { # VERSION_PATTERN CANDIDATE...
  pattern=$1
  shift
  for tool; do
    if [ -n "$tool" ] && "$tool" --version 2>/dev/null | grep -Eq "$pattern"; then
      command -v "$tool"
      return
    fi
  done
}

words=$(option FP4_TARGETS all | tr , ' ')
case $words in all) words=$all_targets ;; none) words= ;; esac
targets=
for word in $words; do
  target=$(tools/build/targets.sh target "${word%[af]}")
  if [ -z "$target" ]; then
    rm -f build/config/options/FP4_TARGETS
    fail "FP4_TARGETS names '$word'; the targets are: $(tools/build/targets.sh gpus | xargs), all, none"
  fi
  targets="$targets $target"
done

cc=${variant_cc:-$(option CC cc)}
$cc --version >/dev/null 2>&1 || fail "the C compiler '$cc' does not run; set CC, or run tools/setup.sh"
record "$host_dir/config/toolchain" "CC=$(quoted "$cc")
AR=$(quoted "$(option AR "$($cc -print-prog-name=ar)")")
CFLAGS=$(quoted "$(option CFLAGS '')")
LDFLAGS=$(quoted "$(option LDFLAGS '')")"

ptxas_12='' ptxas_13='' fatbinary='' amd=''
case $targets in *sm_*)
  ptxas_12=$(find_tool 'release 12\.9' "$(option PTXAS '')" ptxas-12.9 ptxas /usr/local/cuda/bin/ptxas "$own_tools/ptxas-12.9")
  ptxas_13=$(find_tool 'release 13\.0' "$(option PTXAS '')" ptxas-13.0 ptxas /usr/local/cuda/bin/ptxas "$own_tools/ptxas")
  fatbinary=$(find_tool 'release 13\.0' "${ptxas_13%/*}/fatbinary" fatbinary /usr/local/cuda/bin/fatbinary "$own_tools/fatbinary")
  [ -n "$fatbinary" ] || ptxas_13=
  named_release=$("$(option PTXAS false)" --version 2>/dev/null | sed -n 's/.*release \(12\.9\|13\.0\).*/\1/p')
  ;;
esac
case $targets in *gfx*)
  mc=$(find_tool 'version 22\.' "$(option LLVM_MC '')" llvm-mc-22 llvm-mc "$own_tools/llvm-mc")
  lld=$(find_tool 'LLD 22\.' "$(option LLD '')" ld.lld-22 ld.lld "$own_tools/ld.lld")
  if [ -n "$mc" ] && [ -n "$lld" ]; then amd="LLVM_MC=$(quoted "$mc") LLD=$(quoted "$lld")"; fi
  ;;
esac

# Sets $tools from the ptxas that PTXAS names, else the one of the target's row. Where 12.9 is missing, 13.0 stands in.
choose_ptxas() { # TARGET
  driver=$(tools/build/targets.sh driver "$1")
  release=${named_release:-$(tools/build/targets.sh ptxas "$1")}
  ptxas=$ptxas_12
  if [ "$release" = 12.9 ] && [ "$driver" != 13.0 ] && [ -z "$ptxas" ] && [ -n "$ptxas_13" ]; then
    raised="$raised $1"
  fi
  if [ "$release" = 13.0 ] || [ "$driver" = 13.0 ] || [ -z "$ptxas" ]; then ptxas=$ptxas_13 driver=13.0; fi
  if [ -n "$ptxas" ] && command -v m4 >/dev/null; then
    tools="PTXAS=$(quoted "$ptxas") ARCH=$(tools/build/targets.sh architecture "$1") DRIVER=$driver"
    [ -z "$fatbinary" ] || tools="$tools FATBINARY=$(quoted "$fatbinary")"
  fi
}

# A target's record names its assembler, or is blank where the target is left out.
missing_nvidia='' missing_amd='' raised=''
for target in $all_targets; do
  tools=
  case " $targets " in *" $target "*)
    case $target in
    sm_*)
      choose_ptxas "$target"
      [ -n "$tools" ] || missing_nvidia="$missing_nvidia $target"
      ;;
    *) tools=$amd && [ -n "$tools" ] || missing_amd="$missing_amd $target" ;;
    esac
    ;;
  esac
  record "build/config/$target" "$tools"
done
[ -z "$missing_nvidia" ] || echo "libfp4: leaving out$missing_nvidia: ptxas, fatbinary or m4 is missing; tools/setup.sh installs them"
[ -z "$raised" ] || echo "libfp4:$raised will need driver 580: ptxas 12.9 is missing; tools/setup.sh installs it"
[ -z "$missing_amd" ] || echo "libfp4: leaving out$missing_amd: LLVM 22's llvm-mc or ld.lld is missing; tools/setup.sh installs them"
[ -z "$missing_nvidia$missing_amd$raised" ] || [ "${FP4_REQUIRE_TARGETS:-0}" != 1 ] || fail "FP4_REQUIRE_TARGETS is set"
