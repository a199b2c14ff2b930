# The `plait` package. A plain build leaves it in python/ of the build directory, for PYTHONPATH.

# The buffer protocol joined the stable ABI in 3.11.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
    message(FATAL_ERROR "Python's headers are missing: install python3-dev")
elseif(NOT Python_FOUND)
    message(STATUS "Python package: left out, since the headers of Python 3.11 or later were not "
                   "found (install python3-dev)")
    return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/plait)
file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(plait_python MODULE ${sources})
target_compile_definitions(plait_python PRIVATE Py_LIMITED_API=0x030B0000)
# Reading a list of indices makes two calls into the interpreter for each.
target_compile_options(plait_python PRIVATE -fno-plt)
target_link_libraries(plait_python PRIVATE plait::plait Python::Module Threads::Threads)
set_target_properties(plait_python PROPERTIES
    PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
    LIBRARY_OUTPUT_DIRECTORY ${package}
    INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

if(SKBUILD)
    # In a wheel the package's directory is the prefix.
    install(TARGETS plait_python DESTINATION .)
else()
    file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
        plait/*.py plait/*.pyi plait/py.typed)
    foreach(module IN LISTS modules)
        configure_file(${module} ${module} COPYONLY)
    endforeach()
    file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)
endif()
