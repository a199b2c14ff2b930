# libplait_etcd.so, which the library loads from its own directory when etcd is first used.

find_package(CURL 7.66 QUIET)
if(NOT CURL_FOUND)
    message(STATUS "etcd module: left out, since libcurl was not found (install "
                   "libcurl4-openssl-dev)")
    return()
endif()

add_library(plait_etcd MODULE cluster.c endpoints.c gateway.c guard.c messages.c module.c tls.c
    ${PROJECT_SOURCE_DIR}/src/base/error.c)
target_include_directories(plait_etcd PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(plait_etcd PRIVATE LIBCURL_IS_BUNDLED=$<BOOL:${PLAIT_MANYLINUX}>)
target_link_libraries(plait_etcd PRIVATE
    CURL::libcurl jansson OpenSSL::Crypto Threads::Threads)
target_link_options(plait_etcd PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/module.map LINKER:-z,relro,-z,now)
install(TARGETS plait_etcd LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
add_dependencies(plait plait_etcd)
