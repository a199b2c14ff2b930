# NIXL's backend PLAIT. It needs a C++ compiler, but nothing of NIXL's.

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
    message(STATUS "NIXL plugin: left out, since no C++ compiler was found (install g++)")
    return()
endif()
enable_language(CXX)

get_directory_property(options COMPILE_OPTIONS)
list(FILTER options EXCLUDE REGEX "prototypes|old-style-definition|implicit-function")
set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(nixl_plugin MODULE ${sources})
set_target_properties(nixl_plugin PROPERTIES
    OUTPUT_NAME plugin_PLAIT
    CXX_STANDARD 17
    CXX_STANDARD_REQUIRED ON
    CXX_SCAN_FOR_MODULES OFF
    INSTALL_RPATH $ORIGIN
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(nixl_plugin PRIVATE plait::plait Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(nixl_plugin PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,relro,-z,now)
install(TARGETS nixl_plugin DESTINATION ${CMAKE_INSTALL_LIBDIR})
