#!/bin/sh
# usage: targets.sh targets | gpus | target GPU | served TARGET
#        targets.sh architecture TARGET | ptxas TARGET | driver TARGET | families TARGET
# Answers from loader/targets.def, a word to a line.
set -eu
awk -F '[(), ]+' -v question="$1" -v name="${2:-}" '
  !/^(NVIDIA|SERVED|AMD)\(/ { next }
  { target = $1 == "SERVED" ? $3 : $2 }
  question == "gpus" || (question == "targets" && $2 == target) || (question == "served" && target == name) { print $2 }
  $2 != name { next }
  question == "target" { print target }
  question == "architecture" { print $3 }
  question == "ptxas" { print $5 }
  question == "driver" { print $6 }
  question == "families" { for (i = 7; i < NF; i++) print $i }' "$(dirname "$0")/../../loader/targets.def"
