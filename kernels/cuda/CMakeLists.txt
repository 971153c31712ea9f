# What nvcc compiles for a GPU, and the tests compile once more over their host twin.
set(sources
    attention.cu
    attention_backward.cu
    backend.cpp
    check_step.cu
    copy.cu
    cross_entropy.cu
    elementwise.cu
    embedding.cu
    layer_norm.cu
    queue.cpp
    reduce.cu
    rope.cu
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY GYRE_CUDA_SOURCES ${sources})

if(GYRE_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(gyre_kernels PRIVATE ${sources} runtime.cpp)
  target_link_libraries(gyre_kernels PRIVATE CUDA::cudart_static)
else()
  target_sources(gyre_kernels PRIVATE absent.cpp)
endif()
