# Compiles .cu files of `target` as C++, with the twin's headers in place of those that hold PTX.
function(gyre_compile_over_twin target)
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/twin)
  target_compile_options(${target} PRIVATE -O2 -fopenmp-simd -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(${target} PUBLIC gyre_kernels)
endfunction()

# Object files, so that the linker takes them and leaves the GPU's code in gyre_kernels alone.
get_property(kernels GLOBAL PROPERTY GYRE_CUDA_SOURCES)
add_library(gyre_cuda_twin OBJECT ${kernels}
            twin/graph.cpp
            twin/ptx.cpp
            twin/runtime.cpp
            twin/threads.cpp
)
gyre_compile_over_twin(gyre_cuda_twin)

# The tests that run both over the twin and on a GPU.
add_library(gyre_cuda_tests OBJECT gpu.cpp
            kernels_test.cpp
)
target_link_libraries(gyre_cuda_tests PUBLIC gyre_parity GTest::gmock)
target_compile_options(gyre_cuda_tests PRIVATE -O0)

gyre_add_tests(cuda_twin SOURCES on_twin.cpp LIBRARIES gyre_cuda_tests gyre_cuda_twin)

# The side of the runtime that this build leaves out is still compiled, and so linted.
find_package(CUDAToolkit QUIET)
if(GYRE_HAS_CUDA)
  gyre_add_tests(cuda SOURCES on_gpu.cpp LIBRARIES gyre_cuda_tests)
  add_library(gyre_cuda_left_out OBJECT ${PROJECT_SOURCE_DIR}/kernels/cuda/absent.cpp)
  target_link_libraries(gyre_cuda_left_out PRIVATE gyre_core)
elseif(CUDAToolkit_FOUND)
  add_library(gyre_cuda_left_out OBJECT ${PROJECT_SOURCE_DIR}/kernels/cuda/runtime.cpp on_gpu.cpp)
  target_link_libraries(gyre_cuda_left_out PRIVATE gyre_core CUDA::toolkit)
endif()
