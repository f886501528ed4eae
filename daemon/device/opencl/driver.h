/* The functions of the OpenCL loader. It is loaded at run time, so that one binary runs with or without it. */
#ifndef DAEMON_DEVICE_OPENCL_DRIVER_H
#define DAEMON_DEVICE_OPENCL_DRIVER_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>

/* clang-format off */
#define OPENCL_FUNCTIONS(X)                                                                                            \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) X(clReleaseContext)                    \
    X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clCreateBuffer) X(clReleaseMemObject)                           \
    X(clCreateProgramWithSource) X(clBuildProgram) X(clGetProgramBuildInfo) X(clReleaseProgram) X(clCreateKernel)      \
    X(clReleaseKernel) X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer)      \
    X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject) X(clWaitForEvents) X(clReleaseEvent) X(clFlush) X(clFinish)
/* clang-format on */

#define OPENCL_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
typedef struct {
    OPENCL_FUNCTIONS(OPENCL_POINTER)
} opencl_driver;

#endif
