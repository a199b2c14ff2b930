# Part of Plait's build, and a project of its own against an installed Plait:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=/usr/local

cmake_minimum_required(VERSION 3.20)
if(NOT TARGET plait::plait)
    project(plait_examples LANGUAGES C)
    find_package(plait REQUIRED)
    set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
endif()

foreach(name nixl_demo_server nixl_demo_client)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE plait::plait)
    install(TARGETS ${name})
endforeach()
