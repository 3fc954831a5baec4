# A project that finds its libraries through pkg-config. CMake looks up each -l itself, and drops the -L.
cmake_minimum_required(VERSION 3.16)
project(quickstart C)

find_package(PkgConfig REQUIRED)
pkg_check_modules(fp4 REQUIRED IMPORTED_TARGET fp4)
add_executable(quickstart ../../../tools/examples/quickstart.c)
target_link_libraries(quickstart PkgConfig::fp4)
