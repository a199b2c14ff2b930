if(NOT TARGET cmocka)
    return()
endif()

set(ucx_prefix ${PROJECT_SOURCE_DIR}/.deps/ucx)

function(plait_add_ucx_program name)
    add_executable(ucx_${name} test_${name}.c ${ARGN})
    target_compile_definitions(ucx_${name} PRIVATE UCX_LIBRARY="${ucx_prefix}/lib/libucp.so.0")
    target_compile_options(ucx_${name} PRIVATE -Wno-unused-parameter)
    target_link_libraries(ucx_${name} PRIVATE cmocka Threads::Threads m ${CMAKE_DL_LIBS})
endfunction()

foreach(name transfers faults gpu)
    plait_add_ucx_program(${name} ucx_pair.c)
    target_link_libraries(ucx_${name} PRIVATE test_support plait)
    add_dependencies(ucx_${name} simgpu)
endforeach()

plait_add_ucx_program(abi)
target_include_directories(ucx_abi PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(ucx_abi SYSTEM PRIVATE ${ucx_prefix}/include)

# ucx_gpu needs a real GPU, so pytest runs it.
foreach(name abi transfers faults)
    plait_add_test(ucx_${name} ucx_${name})
endforeach()
# Left to itself, UCX uses shared memory on one host.
plait_add_test(ucx_transfers_over_tcp ucx_transfers)
set_tests_properties(ucx_transfers_over_tcp PROPERTIES ENVIRONMENT UCX_TLS=tcp)
