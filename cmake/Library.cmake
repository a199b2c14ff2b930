# `plait` is the shared library. `plait_internal` holds the same objects and opens the private
# headers, for tests.

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
add_library(plait_objects OBJECT ${library_sources} ${PLAIT_KERNEL_IMAGE})
target_include_directories(plait_objects PUBLIC include src)
# The linker can then drop what nothing calls, and tests/test_layers.py can follow calls.
target_compile_options(plait_objects PRIVATE -ffunction-sections -fdata-sections)
target_link_libraries(plait_objects PUBLIC Threads::Threads OpenSSL::SSL jansson m ${CMAKE_DL_LIBS})

add_library(plait_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(plait_internal PUBLIC plait_objects)

add_library(plait SHARED)
add_library(plait::plait ALIAS plait)
target_link_libraries(plait PRIVATE plait_objects)
target_include_directories(plait INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(plait PROPERTIES
    SOVERSION ${PROJECT_VERSION_MAJOR}
    LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/plait.map)
# A wheel has no links, so each name is another copy.
if(NOT SKBUILD)
    set_target_properties(plait PROPERTIES VERSION ${PROJECT_VERSION})
endif()
target_link_options(plait PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/plait.map
    LINKER:--as-needed LINKER:--gc-sections LINKER:-z,relro,-z,now
    # Fork handlers and thread-local destructors must outlive a dlclose().
    LINKER:-z,nodelete)
# Clang leaves a sanitizer's symbols for the program to supply.
if(NOT PLAIT_SANITIZE)
    target_link_options(plait PRIVATE LINKER:--no-undefined)
endif()
