# What nvcc compiles for a GPU, and the tests compile once more over their host twin.
set(sources
    adam.cu
    attention.cu
    attention_backward.cu
    backend.cpp
    cap.cu
    check_step.cu
    copy.cu
    cross_entropy.cu
    elementwise.cu
    embedding.cu
    fused_step.cu
    gemm.cu
    gemm_bricks.cu
    gemm_warpgroups.cu
    layer_norm.cu
    low_rank.cu
    neurons.cu
    polar_on_chip.cu
    polar_program.cpp
    polar_tiled.cu
    queue.cpp
    reduce.cu
    rope.cu
    spin.cu
)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY GYRE_CUDA_SOURCES ${sources})
# Each kernel has its own `Params` and `threads`.
set_source_files_properties(${sources} runtime.cpp absent.cpp TARGET_DIRECTORY gyre_kernels
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(GYRE_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(gyre_kernels PRIVATE ${sources} runtime.cpp)
  target_link_libraries(gyre_kernels PRIVATE CUDA::cudart_static)
  if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
    target_compile_definitions(gyre_kernels PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:GYRE_SM_90A>)
  endif()
else()
  target_sources(gyre_kernels PRIVATE absent.cpp)
endif()
