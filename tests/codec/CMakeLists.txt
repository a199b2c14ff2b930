add_executable(codec_rate rate.c)
target_link_libraries(codec_rate PRIVATE plait_internal)

add_executable(codec_properties properties.c)
target_link_libraries(codec_properties PRIVATE plait_internal)
plait_add_test(codec_properties codec_properties)

# ThreadSanitizer cannot follow the emulator's coroutines.
if(CMAKE_CXX_COMPILER AND NOT PLAIT_SANITIZE MATCHES thread)
    enable_language(CXX)
    get_target_property(options codec_properties COMPILE_OPTIONS)
    list(FILTER options EXCLUDE REGEX "prototypes|old-style-definition|implicit-function")
    set_target_properties(codec_properties PROPERTIES COMPILE_OPTIONS "${options}")
    target_sources(codec_properties PRIVATE kernel_codec.cpp)
    set_target_properties(codec_properties PROPERTIES CXX_STANDARD 17 CXX_SCAN_FOR_MODULES OFF)
    # The kernels view shared memory as words of any size.
    target_compile_options(codec_properties PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing)
else()
    target_compile_definitions(codec_properties PRIVATE WITHOUT_KERNELS)
endif()

add_executable(codec_slabs slabs.c)
target_link_libraries(codec_slabs PRIVATE plait_internal)
plait_add_test(codec_slabs codec_slabs)
