# Generates PLAIT_KERNEL_IMAGE, the C file that defines what kernel_image.h declares.
# nvcc is run as a plain tool, since CMake's CUDA language would link the CUDA runtime.

set(kernel_dir ${PROJECT_BINARY_DIR}/kernel)
# One module holds every kernel.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.cu)
list(TRANSFORM kernel_sources REPLACE ".+" "#include \"\\0\"\n" OUTPUT_VARIABLE includes)
list(JOIN includes "" includes)
set(kernel_source ${kernel_dir}/kernels.cu)
file(GENERATE OUTPUT ${kernel_source} CONTENT "${includes}")
# Machine code for each major architecture, and PTX for those yet to come.
set(PLAIT_CUDA_ARCH all-major CACHE STRING "nvcc's -arch: sm_90 builds for that GPU alone, sooner")
set(nvcc_flags -fatbin -arch=${PLAIT_CUDA_ARCH} -std=c++17 -Xfatbin -compress-all)
file(MAKE_DIRECTORY ${kernel_dir})

# The trial is an empty kernel, so that a mistake in the real one fails the build.
function(plait_try_nvcc)
    file(WRITE ${kernel_dir}/trial.cu "__global__ void trial() {}\n")
    execute_process(COMMAND ${PLAIT_NVCC} ${nvcc_flags} --threads 0 trial.cu
                    WORKING_DIRECTORY ${kernel_dir}
                    RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(result EQUAL 0)
        set(PLAIT_WORKING_NVCC ${PLAIT_NVCC} CACHE INTERNAL "The nvcc that passed its trial")
    else()
        message(WARNING "${PLAIT_NVCC} failed a trial compile (${result}):\n${output}")
    endif()
endfunction()

# pyproject.toml asks for it. Its place is in the build's environment, which only Python knows.
function(plait_try_nvcc_from_pypi)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "from importlib.metadata import files
print(*(file.locate() for file in files('nvidia-cuda-nvcc') if file.name == 'nvcc'), end='')"
                    OUTPUT_VARIABLE path ERROR_QUIET)
    if(path)
        set(PLAIT_NVCC ${path} CACHE FILEPATH "The CUDA compiler" FORCE)
        plait_try_nvcc()
    endif()
endfunction()

if(PLAIT_KERNEL)
    find_program(PLAIT_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
                 PATH_SUFFIXES bin DOC "The CUDA compiler")
    if(PLAIT_NVCC AND NOT PLAIT_NVCC STREQUAL PLAIT_WORKING_NVCC)
        plait_try_nvcc()
    endif()
    # The machine's own comes first, since its code suits the machine's driver.
    if(SKBUILD AND NOT PLAIT_NVCC STREQUAL PLAIT_WORKING_NVCC)
        plait_try_nvcc_from_pypi()
    endif()
endif()

if(PLAIT_KERNEL AND PLAIT_NVCC AND PLAIT_NVCC STREQUAL PLAIT_WORKING_NVCC)
    message(STATUS "GPU copy kernel: built with ${PLAIT_NVCC}")
    set(PLAIT_HAS_KERNEL ON)
    set(PLAIT_KERNEL_IMAGE ${kernel_dir}/kernel_image.c)
    set(fatbin ${kernel_dir}/copy_kernel.fatbin)
    add_custom_command(
        OUTPUT ${fatbin}
        COMMAND ${PLAIT_NVCC} ${nvcc_flags} --threads 0 -I${PROJECT_SOURCE_DIR}/src
                -I${PROJECT_SOURCE_DIR}/include
                -MD -MF ${fatbin}.d -o ${fatbin} ${kernel_source}
        DEPENDS ${kernel_source}
        DEPFILE ${fatbin}.d
        COMMENT "Compiling the GPU kernels" VERBATIM)
elseif(PLAIT_KERNEL AND SKBUILD)
    # pip hides a build's messages, so nobody would learn why GPU memory is slow.
    message(FATAL_ERROR "The GPU kernels need a working nvcc and C++ compiler: install g++, or do "
                        "without them by CMAKE_ARGS=-DPLAIT_KERNEL=OFF")
else()
    message(STATUS "GPU copy kernel: left out (it needs nvcc and PLAIT_KERNEL=ON), so scattered "
                   "GPU memory moves by plain copies")
    set(PLAIT_HAS_KERNEL OFF)
    set(PLAIT_KERNEL_IMAGE ${kernel_dir}/empty_kernel_image.c)
    set(fatbin "")
endif()

add_custom_command(
    OUTPUT ${PLAIT_KERNEL_IMAGE}
    COMMAND ${CMAKE_COMMAND} -DINPUT=${fatbin} -DOUTPUT=${PLAIT_KERNEL_IMAGE}
            -P ${CMAKE_CURRENT_LIST_DIR}/EmbedKernel.cmake
    DEPENDS ${fatbin} ${CMAKE_CURRENT_LIST_DIR}/EmbedKernel.cmake
    VERBATIM)
