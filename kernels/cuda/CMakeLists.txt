# What nvcc compiles for a GPU, and the tests compile once more over their host twin.
set(sources
    backend.cpp
    elementwise.cu
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY GYRE_CUDA_SOURCES ${sources})

if(GYRE_HAS_CUDA)
  target_sources(gyre_kernels PRIVATE ${sources})
endif()
