# Builds the short examples against an installed libfp4:
#   cmake -S . -B /tmp/quickstart -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/quickstart
cmake_minimum_required(VERSION 3.16)
project(quickstart C)
find_package(fp4 0.2 REQUIRED)
add_executable(quickstart quickstart.c)
target_link_libraries(quickstart fp4::fp4)
add_executable(load_layer load_layer.c)
target_link_libraries(load_layer fp4::checkpoint)
