/* The compiled copy kernel, embedded by the build. */
#ifndef PLAIT_MEMORY_CUDA_KERNEL_IMAGE_H
#define PLAIT_MEMORY_CUDA_KERNEL_IMAGE_H

#include <stddef.h>

extern const unsigned char copy_kernel_image[];
/* Zero in a build without nvcc. */
extern const size_t copy_kernel_image_size;

#endif
