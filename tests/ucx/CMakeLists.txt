if(NOT TARGET cmocka)
    return()
endif()

set(ucx_prefix ${PROJECT_SOURCE_DIR}/.deps/ucx)
add_compile_definitions(UCX_LIBRARY="${ucx_prefix}/lib/libucp.so.0")

foreach(name transfers faults gpu)
    plait_add_cmocka_program(ucx_${name} test_${name}.c ucx_pair.c LINK test_support plait)
endforeach()

plait_add_cmocka_program(ucx_abi test_abi.c)
target_include_directories(ucx_abi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(ucx_abi SYSTEM PRIVATE ${ucx_prefix}/include)

# ucx_gpu needs a real GPU, so pytest runs it.
foreach(name abi transfers faults)
    plait_add_test(ucx_${name} ucx_${name})
endforeach()
# Left to itself, UCX uses shared memory on one host.
plait_add_test(ucx_transfers_over_tcp ucx_transfers)
set_tests_properties(ucx_transfers_over_tcp PROPERTIES ENVIRONMENT UCX_TLS=tcp)
