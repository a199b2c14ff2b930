option(PLAIT_FUZZ "Build the libFuzzer targets; needs clang and PLAIT_SANITIZE" OFF)

# Turns each call of FUNCTION in our own code into one of __wrap_FUNCTION.
function(plait_wrap_flags result)
    list(TRANSFORM ARGN PREPEND -Wl,--wrap=)
    set(${result} ${ARGN} PARENT_SCOPE)
endfunction()

plait_wrap_flags(allocators malloc aligned_alloc calloc realloc strdup free tsearch pthread_create)
plait_add_cmocka_tests(allocation plait_internal ${allocators})

if(NOT PLAIT_FUZZ)
    return()
endif()

target_compile_options(plait_objects PRIVATE -fsanitize=fuzzer-no-link)
add_compile_options(-fsanitize=fuzzer-no-link)

plait_wrap_flags(outside_world getaddrinfo tcp_connect tcp_connect_channel random_fill
    clock_gettime futex_wait dial_start dial_step __lsan_do_recoverable_leak_check)
plait_wrap_flags(plugin plugin_open plugin_listen plugin_connect plugin_accept plugin_register
    plugin_deregister plugin_send plugin_receive plugin_test plugin_consume plugin_close_sender
    plugin_close_receiver plugin_close_listener)
add_library(fuzz_harness OBJECT channel.c harness.c plugin.c)
target_link_libraries(fuzz_harness PUBLIC plait_internal ${outside_world} ${plugin} -fsanitize=fuzzer)

add_custom_target(fuzzers)
foreach(name codec delta discovery initiator metadata shared stranger target text)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_harness)
    add_dependencies(fuzzers fuzz_${name})
endforeach()
foreach(end initiator target)
    foreach(variant plugin plaintext)
        string(TOUPPER WITH_${variant} macro)
        add_executable(fuzz_${variant}_${end} fuzz_${end}.c)
        target_compile_definitions(fuzz_${variant}_${end} PRIVATE ${macro}=1)
        target_link_libraries(fuzz_${variant}_${end} PRIVATE fuzz_harness)
        add_dependencies(fuzzers fuzz_${variant}_${end})
    endforeach()
endforeach()
target_link_options(fuzz_stranger PRIVATE -Wl,--wrap=socket_find_owner)
add_dependencies(fuzzers simgpu)

# program_input.c includes serve.c.
file(GLOB_RECURSE program_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/plait/*.c)
list(FILTER program_sources EXCLUDE REGEX "/(main|serve)\\.c$")
target_sources(fuzz_text PRIVATE program_input.c ${program_sources})
# The program and the library each have a table of that name.
set_source_files_properties(program_input.c ${program_sources} PROPERTIES
    COMPILE_DEFINITIONS cuda=program_cuda)
target_include_directories(fuzz_text PRIVATE ${PROJECT_SOURCE_DIR}/tools/plait)

if(TARGET plait_etcd)
    target_sources(fuzz_discovery PRIVATE ${PROJECT_SOURCE_DIR}/modules/etcd/messages.c)
    target_include_directories(fuzz_discovery PRIVATE ${PROJECT_SOURCE_DIR}/modules)
    target_compile_definitions(fuzz_discovery PRIVATE HAS_ETCD_MODULE)
endif()
