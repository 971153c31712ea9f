# Compiles .cu files of `target` as C++, with the twin's headers in place of those that hold PTX.
function(gyre_compile_over_twin target)
  get_target_property(sources ${target} SOURCES)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/twin)
  target_compile_options(${target} PRIVATE $<IF:$<CONFIG:Sanitized>,-O1,-O2> -fopenmp-simd -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(${target} PUBLIC gyre_kernels)
endfunction()

# Object files, so that the linker takes them and leaves the GPU's code in gyre_kernels alone.
get_property(kernels GLOBAL PROPERTY GYRE_CUDA_SOURCES)
add_library(gyre_cuda_twin OBJECT ${kernels}
            twin/graph.cpp
            twin/hopper.cpp
            twin/ptx.cpp
            twin/runtime.cpp
            twin/threads.cpp
)
gyre_compile_over_twin(gyre_cuda_twin)

# The tests that run both over the twin and on a GPU.
add_library(gyre_cuda_tests OBJECT gpu.cpp
            batch_test.cpp ${PROJECT_SOURCE_DIR}/optim/python/batch.cpp
            commands_test.cpp
            gemm_test.cpp
            kernels_test.cpp
            polar_test.cpp
            queue_test.cpp
            models_test.cpp
            tether_test.cpp
            training_test.cpp
)
target_link_libraries(gyre_cuda_tests PUBLIC gyre_lab GTest::gmock)
target_compile_options(gyre_cuda_tests PRIVATE -O0)

gyre_add_tests(cuda_twin SOURCES on_twin.cpp small_gpu_test.cpp LIBRARIES gyre_cli gyre_cuda_tests gyre_cuda_twin)

# The side of the runtime that this build leaves out is still compiled, and so linted.
if(GYRE_HAS_CUDA)
  gyre_add_tests(cuda SOURCES on_gpu.cpp LIBRARIES gyre_cuda_tests gyre_cli)
  add_library(gyre_cuda_left_out OBJECT ${PROJECT_SOURCE_DIR}/kernels/cuda/absent.cpp)
else()
  add_library(gyre_cuda_left_out OBJECT on_gpu.cpp)
endif()
target_link_libraries(gyre_cuda_left_out PRIVATE gyre_core GTest::gtest)

find_package(CUDAToolkit 12.1 QUIET)
if(CUDAToolkit_FOUND)
  gyre_add_tests(cuda_runtime SOURCES missing_gpu_test.cpp ${PROJECT_SOURCE_DIR}/kernels/cuda/runtime.cpp
                 LIBRARIES gyre_core CUDA::cudart_static)
  foreach(call DriverGetVersion GetDeviceCount GetDeviceProperties GetDeviceProperties_v2 SetDevice FuncGetAttributes
               StreamCreateWithFlags StreamIsCapturing EventCreateWithFlags EventRecord StreamWaitEvent)
    target_link_options(test_cuda_runtime PRIVATE LINKER:--wrap=cuda${call})
  endforeach()
endif()

if(GYRE_CUBLAS_HEADER)
  add_library(gyre_cublas_twin OBJECT twin/cublas.cu)
  gyre_compile_over_twin(gyre_cublas_twin)
  target_link_libraries(gyre_cublas_twin PRIVATE CUDA::toolkit)
  target_link_libraries(test_cuda_twin PRIVATE gyre_cublas_twin)
  set_target_properties(test_cuda_twin PROPERTIES ENABLE_EXPORTS ON)
endif()

# The checks of the twin itself, and of the machine code.
set(attention ${PROJECT_SOURCE_DIR}/kernels/cuda/attention.cu)
add_custom_command(OUTPUT planted_bug.cu DEPENDS ${attention} planted_bug.cmake
                   COMMAND ${CMAKE_COMMAND} -DSOURCE=${attention} -DCOPY=planted_bug.cu
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/planted_bug.cmake)
add_library(gyre_cuda_twin_checks OBJECT twin_test.cu ${CMAKE_CURRENT_BINARY_DIR}/planted_bug.cu)
gyre_compile_over_twin(gyre_cuda_twin_checks)
target_compile_options(gyre_cuda_twin_checks PRIVATE -O0)
target_link_libraries(gyre_cuda_twin_checks PRIVATE GTest::gmock)
target_link_libraries(test_cuda_twin PRIVATE gyre_cuda_twin_checks)

gyre_add_tests(cuda_layouts SOURCES cute_test.cpp)
find_path(GYRE_CUTE cute/tensor.hpp)
if(GYRE_CUTE AND CUDAToolkit_FOUND)
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS APPEND /cccl OUTPUT_VARIABLE cccl)
  target_include_directories(test_cuda_layouts SYSTEM PRIVATE ${GYRE_CUTE} ${CUDAToolkit_INCLUDE_DIRS} ${cccl})
  target_compile_definitions(test_cuda_layouts PRIVATE GYRE_HAS_CUTE)
endif()
target_include_directories(test_cuda_layouts PRIVATE ${PROJECT_SOURCE_DIR})

if(GYRE_HAS_CUDA)
  find_program(GYRE_CUOBJDUMP cuobjdump HINTS ${CUDAToolkit_BIN_DIR})
  gyre_add_script_test(cuda.HotKernelsHaveTheirInstructions sass_test.sh $<TARGET_FILE:gyre_kernels> ${GYRE_CUOBJDUMP})
endif()
