#!/bin/sh
# usage: ctest.sh FOLDER [OPTION...]
# Runs CTest on a build's tests, and then says what each skipped test lacks, which CTest only logs.
set -u
folder=$1
shift
ctest --test-dir "$folder" --output-on-failure --no-tests=error -j "$(nproc)" "$@"
status=$?
awk '/^[0-9]+\/[0-9]+ Test: / { name = $3 }
     /^skipped: / && name { print name ": " $0; name = "" }' "$folder/Testing/Temporary/LastTest.log" | sort
exit $status
