#!/bin/sh
# usage: tools/setup.sh [--dry-run]
# Installs what a Debian or Ubuntu machine lacks to build and test libfp4, and does nothing where it lacks nothing.
# System packages come from apt, through sudo unless you are root. ptxas comes from NVIDIA's wheels on PyPI, and LLVM 22
# from conda-forge where apt has none; those two go to ~/.local/share/libfp4, where the build looks for them.
# FP4_TARGETS, as for the build, leaves out the assembler of a vendor that it does not name.
set -eu
ptxas_12_version=12.9.86
ptxas_13_version=13.0.88
micromamba_version=2.9.0-0
home=${XDG_DATA_HOME:-$HOME/.local/share}/libfp4

say() {
  echo "setup: $*"
}

fail() {
  say "$@" >&2
  exit 1
}

dry_run=false
case ${1:-} in
'') ;;
--dry-run) dry_run=true ;;
-h | --help) sed -n '2,/^set /s/^# //p' "$0" && exit ;;
*) fail "unknown argument '$1'; the only option is --dry-run" ;;
esac

has() {
  command -v "$1" >/dev/null
}

has_version() { # PATTERN CANDIDATE...
  pattern=$1
  shift
  for tool; do
    if "$tool" --version 2>/dev/null | grep -Eq "$pattern"; then return 0; fi
  done
  return 1
}

wants() { # PREFIX of a target
  case ${FP4_TARGETS:-all} in all | *"$1"*) return 0 ;; esac
  return 1
}

# ---- What is missing ----

packages=''
need() {
  packages="$packages $*"
}

echo '#include <stdio.h>' | "${CC:-cc}" -E - >/dev/null 2>&1 || need gcc libc6-dev
has ninja || need ninja-build
has ctest || need cmake
has m4 || need m4
has make || need make
has pkg-config || need pkg-config

need_ptxas_12=false need_ptxas_13=false need_ptxas=false
if wants sm_; then
  has_version 'release 12\.9' "${PTXAS:-ptxas}" ptxas-12.9 /usr/local/cuda/bin/ptxas "$home/bin/ptxas-12.9" || need_ptxas_12=true
  has_version 'release 13\.0' "${PTXAS:-ptxas}" ptxas-13.0 /usr/local/cuda/bin/ptxas "$home/bin/ptxas" || need_ptxas_13=true
  has_version 'release 13\.0' fatbinary /usr/local/cuda/bin/fatbinary "$home/bin/fatbinary" || need_ptxas_13=true
fi
if $need_ptxas_12 || $need_ptxas_13; then
  need_ptxas=true
  python3 -m pip --version >/dev/null 2>&1 || need python3-pip ca-certificates
fi

need_llvm=false
if wants gfx; then
  has_version 'version 22\.' "${LLVM_MC:-llvm-mc-22}" llvm-mc "$home/bin/llvm-mc" &&
    has_version 'LLD 22\.' "${LLD:-ld.lld-22}" ld.lld "$home/bin/ld.lld" || need_llvm=true
fi

if [ -z "$packages" ] && ! $need_ptxas && ! $need_llvm; then
  say "everything is in place"
  exit
fi
say "this will install:"
[ -z "$packages" ] || say "  from apt:$packages"
! $need_ptxas_12 || say "  from PyPI: ptxas $ptxas_12_version, out of nvidia-cuda-nvcc-cu12, into $home/bin"
! $need_ptxas_13 || say "  from PyPI: ptxas and fatbinary $ptxas_13_version, out of nvidia-cuda-nvcc, into $home/bin"
! $need_llvm || say "  from apt, or else from conda-forge into $home/llvm: LLVM 22's llvm-mc and ld.lld"
! $dry_run || exit 0

# ---- Installing ----

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    fail "apt needs root, and there is no sudo; as root, run: $*"
  fi
}

lists_are_fresh=false
update_lists() {
  has apt-get || fail "this machine has no apt; install the tools above with its own package manager"
  $lists_are_fresh || as_root apt-get -q update
  lists_are_fresh=true
}

install_packages() {
  update_lists
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -y --no-install-recommends install "$@"
}

install_ptxas() { # PACKAGE VERSION NAME
  python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: --dest "$scratch/$2" "$1==$2"
  python3 -m zipfile -e "$scratch/$2"/*.whl "$scratch/$2/wheel"
  install -m 755 "$(find "$scratch/$2/wheel" -type f -name ptxas)" "$scratch/ptxas"
  has_version "V$2" "$scratch/ptxas" || fail "the ptxas from PyPI does not run on this machine"
  mv "$scratch/ptxas" "$home/bin/$3"
  find "$scratch/$2/wheel" -type f -name fatbinary -exec install -m 755 {} "$home/bin" \;
}

find_conda() {
  conda=$(command -v micromamba || command -v mamba || command -v conda) && return
  has curl && has bzip2 || install_packages curl ca-certificates bzip2
  platform=linux-$(uname -m | sed 's/x86_64/64/')
  curl -fsSL -o "$scratch/micromamba.tar.bz2" \
    "https://conda.anaconda.org/conda-forge/$platform/micromamba-$micromamba_version.tar.bz2"
  tar -xjf "$scratch/micromamba.tar.bz2" -C "$scratch" bin/micromamba
  conda=$scratch/bin/micromamba
}

install_llvm() {
  if has apt-get && update_lists && apt-cache show llvm-22 lld-22 >/dev/null 2>&1; then
    install_packages llvm-22 lld-22
    return
  fi
  find_conda
  rm -rf "$home/llvm"
  "$conda" create --quiet --yes --prefix "$home/llvm" --override-channels --channel conda-forge 'llvm-tools=22' 'lld=22'
  for tool in llvm-mc llvm-objdump llc ld.lld; do
    ln -sf "../llvm/bin/$tool" "$home/bin/$tool"
  done
}

mkdir -p "$home/bin"
scratch=$(mktemp -d "$home/download.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
# shellcheck disable=SC2086
[ -z "$packages" ] || install_packages $packages
! $need_ptxas_12 || install_ptxas nvidia-cuda-nvcc-cu12 $ptxas_12_version ptxas-12.9
! $need_ptxas_13 || install_ptxas nvidia-cuda-nvcc $ptxas_13_version ptxas
! $need_llvm || install_llvm
say "done"
