if(NOT TARGET test_support)
    return()
endif()

add_library(control_support OBJECT etcd_server.c peers.c)
target_link_libraries(control_support PUBLIC plait cmocka)
target_compile_options(control_support PRIVATE -Wno-unused-parameter)
target_compile_definitions(control_support PUBLIC
    ETCD_PROGRAM="${PROJECT_SOURCE_DIR}/.deps/etcd/bin/etcd"
    DEMO_SERVER="$<TARGET_FILE:nixl_demo_server>"
    HAS_ETCD_MODULE=$<TARGET_EXISTS:plait_etcd>)

foreach(name etcd name_server nixl_protocol)
    plait_add_cmocka_program(control_${name} test_${name}.c LINK control_support test_support)
    add_dependencies(control_${name} nixl_demo_server)
    plait_add_test(control_${name} control_${name})
endforeach()
