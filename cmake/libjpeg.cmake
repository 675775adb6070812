# Links `core` with libjpeg-turbo, if it is there. JPEG_ROOT names its prefix.
include(CheckCXXSymbolExists)
find_package(JPEG)
if(JPEG_FOUND)
  # IJG's libjpeg has the same header and library names, but cannot decode a window.
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_symbol_exists(jpeg_skip_scanlines "stdio.h;jpeglib.h" FASTLOAD_IS_TURBO)
endif()
if(NOT FASTLOAD_IS_TURBO)
  message(STATUS "Without libjpeg-turbo, Pillow decodes irregular JPEGs and encodes a lossy cache.")
  return()
endif()

target_compile_definitions(core PRIVATE FASTLOAD_LIBJPEG)
file(REAL_PATH ${JPEG_LIBRARY_RELEASE} library)
if(FASTLOAD_SANITIZE OR NOT library MATCHES "^(.*\\.so\\.[0-9]+)")
  target_link_libraries(core PUBLIC JPEG::JPEG)
  return()
endif()

# Some torchvision wheels bring an old library under the name libjpeg.so.62, and the first to be
# loaded serves everyone who asks by that name. So ask by path: the linker records the name that a
# library gives itself, and this empty one gives itself the real one's path.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(jpeg_by_path SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(jpeg_by_path PROPERTIES NO_SONAME ON)
target_link_options(jpeg_by_path PRIVATE LINKER:-soname,${CMAKE_MATCH_1})
target_include_directories(core SYSTEM PRIVATE ${JPEG_INCLUDE_DIRS})
add_dependencies(core jpeg_by_path)
target_link_options(core INTERFACE LINKER:--no-as-needed $<TARGET_FILE:jpeg_by_path>)
