add_library(simgpu SHARED
    codec_kernel.c context.c control.c copy.c delta_kernel.c event.c kernel.c memory.c sharing.c
    stream.c ${codec_sources} ${PROJECT_SOURCE_DIR}/src/codec/delta/slab.c)
target_include_directories(simgpu PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(simgpu PRIVATE Threads::Threads)
# Its threads outlive a dlclose().
target_link_options(simgpu PRIVATE LINKER:-z,nodelete)
set_target_properties(simgpu PROPERTIES
    OUTPUT_NAME cuda
    SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# TSan cannot see the lock under which glibc frees a detached thread's dynamic TLS.
if(PLAIT_SANITIZE)
    target_compile_options(simgpu PRIVATE -ftls-model=initial-exec)
endif()
