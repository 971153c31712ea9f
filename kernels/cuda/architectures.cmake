# Chooses the GPUs to compile for, and enables CUDA if there are any. Sets GYRE_HAS_CUDA.

option(GYRE_CUDA "Build the CUDA backend, if there is an nvcc and a GPU to build it for" ON)
option(GYRE_CUDA_ALL "Compile for every supported GPU, with register spills as errors" OFF)

# The GPUs of this machine that have bf16 tensor cores. Hopper's own instructions need the target 90a.
function(gyre_visible_architectures result)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE output RESULT_VARIABLE status ERROR_QUIET)
  set(found)
  if(status EQUAL 0)
    string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${output}")
    list(TRANSFORM found REPLACE "\\." "")
    list(FILTER found EXCLUDE REGEX "^[1-7][0-9]$")
    list(REMOVE_DUPLICATES found)
    list(TRANSFORM found REPLACE "^90$" "90a")
    list(TRANSFORM found APPEND -real)
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

set(GYRE_HAS_CUDA OFF)
if(NOT GYRE_CUDA)
  return()
endif()

if(GYRE_CUDA_ALL)
  # A plain 80 also embeds PTX, which the driver compiles for any other card.
  set(CMAKE_CUDA_ARCHITECTURES 80 90a-real 100-real 120-real)
elseif(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES $ENV{CUDAARCHS})
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    gyre_visible_architectures(CMAKE_CUDA_ARCHITECTURES)
  endif()
  set(gyre_cuda_is_optional ON)
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  message(STATUS "CUDA backend: off, as no GPU from sm_80 on is visible (see CMAKE_CUDA_ARCHITECTURES)")
  return()
endif()

# Architectures that were asked for need a compiler; those that were only found do not.
if(gyre_cuda_is_optional AND NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(GYRE_NVCC nvcc PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  if(NOT GYRE_NVCC)
    message(STATUS "CUDA backend: off, as there is no nvcc")
    return()
  endif()
  set(CMAKE_CUDA_COMPILER ${GYRE_NVCC})
endif()

enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.1)
  message(FATAL_ERROR "Gyre needs CUDA 12.1 or later, not ${CMAKE_CUDA_COMPILER_VERSION}. "
                      "-DGYRE_CUDA=OFF builds for the CPU alone.")
endif()
# CMake learns these in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
# Kernels call constexpr functions of core and of the standard library. fmt 9 needs telling that nvcc can.
string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr -DFMT_USE_CONSTEXPR=1")
if(GYRE_WERROR)
  string(APPEND CMAKE_CUDA_FLAGS " --Werror=all-warnings")
endif()
if(GYRE_CUDA_ALL)
  string(APPEND CMAKE_CUDA_FLAGS " -Xptxas=--warn-on-spills,--warning-as-error")
endif()
set(GYRE_HAS_CUDA ON)
message(STATUS "CUDA backend: for ${CMAKE_CUDA_ARCHITECTURES}")
