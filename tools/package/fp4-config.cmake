# find_package(fp4) gives fp4::fp4, the static library, fp4::shared, and fp4::checkpoint, the reader.
if(TARGET fp4::fp4)
  return()
endif()
get_filename_component(_fp4_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." REALPATH)

add_library(fp4::fp4 STATIC IMPORTED)
set_target_properties(fp4::fp4 PROPERTIES IMPORTED_LOCATION "${_fp4_prefix}/lib/libfp4.a"
                                          INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
add_library(fp4::shared SHARED IMPORTED)
set_target_properties(fp4::shared PROPERTIES IMPORTED_LOCATION "${_fp4_prefix}/lib/libfp4.so.0"
                                             IMPORTED_SONAME libfp4.so.0)
set_target_properties(fp4::fp4 fp4::shared PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_fp4_prefix}/include")
add_library(fp4::checkpoint STATIC IMPORTED)
set_target_properties(fp4::checkpoint PROPERTIES IMPORTED_LOCATION "${_fp4_prefix}/lib/libfp4_checkpoint.a"
                                                 INTERFACE_LINK_LIBRARIES fp4::fp4)
unset(_fp4_prefix)
