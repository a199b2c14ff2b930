add_library(bench_support STATIC support.c)
target_link_libraries(bench_support PUBLIC plait::plait)

add_executable(plait-scenes scenes.c scenes_latency.c scenes_resources.c scenes_faults.c)
target_link_libraries(plait-scenes PRIVATE bench_support)
set_target_properties(plait-scenes bench_support PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
