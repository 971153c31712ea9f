# Chooses the GPUs to compile for, and enables CUDA if there are any. Sets GYRE_HAS_CUDA.

option(GYRE_CUDA "Build the CUDA backend, if there is an nvcc and a GPU to build it for" ON)
option(GYRE_CUDA_ALL "Compile for every supported GPU" OFF)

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

# Empty if it can. It may be absent, older than the GPU, or older than the host's compiler.
function(gyre_why_nvcc_cannot result)
  set(nvcc ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX})
  list(GET nvcc 0 nvcc)
  set(flags ${CMAKE_CUDA_ARCHITECTURES})
  list(TRANSFORM flags REPLACE "(.+)-real" "-gencode=arch=compute_\\1,code=sm_\\1")
  if(DEFINED ENV{CUDAHOSTCXX})
    list(APPEND flags -ccbin=$ENV{CUDAHOSTCXX})
  elseif(CMAKE_CUDA_HOST_COMPILER)
    list(APPEND flags -ccbin=${CMAKE_CUDA_HOST_COMPILER})
  endif()
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/probe.cu)
  file(WRITE ${probe} "static_assert(__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201);\n")
  execute_process(COMMAND ${nvcc} -std=c++20 ${flags} -c ${probe} -o ${probe}.o
                  RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors ERROR_STRIP_TRAILING_WHITESPACE)
  set(${result} "" PARENT_SCOPE)
  if(NOT status EQUAL 0)
    set(${result} "${errors} (${status})" PARENT_SCOPE)
  endif()
endfunction()

function(gyre_nvcc_takes result CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_ARCHITECTURES "")
  gyre_why_nvcc_cannot(problem)
  if(problem)
    set(${result} FALSE PARENT_SCOPE)
  endif()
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
    set(gyre_cuda_is_optional ON)
  endif()
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  message(STATUS "CUDA backend: off, as no GPU from sm_80 on is visible (see CMAKE_CUDA_ARCHITECTURES)")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
endif()

# nvcc 13.0 refuses GCC 16, so it gets the newest that it takes.
if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  find_program(GYRE_NVCC_HOST NAMES g++ g++-15 g++-14 g++-13 g++-12 VALIDATOR gyre_nvcc_takes)
  if(GYRE_NVCC_HOST)
    set(CMAKE_CUDA_HOST_COMPILER ${GYRE_NVCC_HOST})
  endif()
endif()

# GPUs that were only found, not asked for, never stop a build for the CPU.
if(gyre_cuda_is_optional)
  gyre_why_nvcc_cannot(problem)
  if(problem)
    message(STATUS "CUDA backend: off, as no nvcc from 12.1 on compiles for ${CMAKE_CUDA_ARCHITECTURES}: ${problem}")
    return()
  endif()
endif()

enable_language(CUDA)
# An older host compiler's libstdc++ must not take the place of the one that the rest was compiled for.
list(FILTER CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES EXCLUDE REGEX "/gcc/")
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.1)
  message(FATAL_ERROR "Gyre needs CUDA 12.1 or later, not ${CMAKE_CUDA_COMPILER_VERSION}. "
                      "-DGYRE_CUDA=OFF builds for the CPU alone.")
endif()
# nvcc stops at C++20, and so must the headers of core and kernels, which it reads.
set(CMAKE_CUDA_STANDARD 20)
# Kernels call constexpr functions of core and of the standard library. fmt 9 needs telling that nvcc can.
string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr -DFMT_USE_CONSTEXPR=1")
if(GYRE_WERROR)
  string(APPEND CMAKE_CUDA_FLAGS " --Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error")
endif()
set(GYRE_HAS_CUDA ON)
message(STATUS "CUDA backend: for ${CMAKE_CUDA_ARCHITECTURES}")
