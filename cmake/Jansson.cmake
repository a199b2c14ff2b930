# Jansson reads and writes all JSON. It is linked as a shared library, since distributions do not
# build their archives to go into one.

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
if(NOT JANSSON_INCLUDE_DIR OR NOT JANSSON_LIBRARY)
    message(FATAL_ERROR "Jansson was not found: install libjansson-dev, or name its prefix in "
                        "CMAKE_PREFIX_PATH")
endif()
add_library(jansson UNKNOWN IMPORTED)
set_target_properties(jansson PROPERTIES
    IMPORTED_LOCATION ${JANSSON_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${JANSSON_INCLUDE_DIR})

# A wheel brings its own copy, with the licence, since slim images have none. For manylinux,
# tools/build_wheel.py bundles every library.
if(SKBUILD AND NOT PLAIT_MANYLINUX)
    file(REAL_PATH ${JANSSON_LIBRARY} jansson_file)
    install(FILES ${jansson_file} DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME libjansson.so.4)
    install(FILES /usr/share/doc/libjansson4/copyright
            DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME libjansson.LICENSE OPTIONAL)
endif()
