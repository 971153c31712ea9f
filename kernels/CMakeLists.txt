add_library(gyre_kernels backend.cpp cap_plan.cpp flow.cpp view.cpp newton_schulz_plan.cpp cpu/detect.cpp
                         reference/attention.cpp reference/backend.cpp reference/cap.cpp reference/elementwise.cpp
                         reference/gemm.cpp reference/layers.cpp reference/low_rank.cpp)
target_link_libraries(gyre_kernels PUBLIC gyre_core)
target_compile_options(gyre_kernels PRIVATE $<$<CONFIG:Sanitized>:-O2>)

# Compiles the CPU kernels into `library` once more, in the namespace gyre::kernels::<isa>.
function(gyre_add_isa library isa vectors)
  set(sources adam attention attention_backward backend cross_entropy elementwise embedding gemm layer_norm
              low_rank newton_schulz reduce rope)
  list(TRANSFORM sources REPLACE ".+" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cpu/\\0.cpp")
  add_library(gyre_${isa} OBJECT ${sources})
  target_link_libraries(gyre_${isa} PRIVATE gyre_core)
  target_compile_definitions(gyre_${isa} PRIVATE GYRE_ISA=${isa} GYRE_ISA_NAME="${isa}"
                                                 GYRE_VECTORS="kernels/cpu/isa/${vectors}.hpp")
  # Optimised in every build type: a shared inline function left out of line here could be the copy that the
  # linker keeps for all, with instructions that the CPU lacks. Under a sanitizer -O3 would take minutes, so
  # such a build is only for a CPU that has all its instruction sets.
  target_compile_options(gyre_${isa} PRIVATE $<IF:$<CONFIG:Sanitized>,-O1,-O3> -ffp-contract=fast -fno-math-errno
                                             ${ARGN})
  set_target_properties(gyre_${isa} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:gyre_${isa}>)
endfunction()

gyre_add_isa(gyre_kernels scalar portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  gyre_add_isa(gyre_kernels avx2 avx2 -mavx2 -mfma)
  if(GYRE_AVX512)
    set(avx512 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
    set(bf16 -mavx512bf16 -DGYRE_NATIVE_BF16)
    gyre_add_isa(gyre_kernels avx512 avx512 ${avx512})
    gyre_add_isa(gyre_kernels avx512bf16 avx512 ${avx512} ${bf16})
    gyre_add_isa(gyre_kernels amx avx512 ${avx512} ${bf16} -mamx-tile -mamx-bf16 -DGYRE_AMX)
    target_compile_definitions(gyre_kernels PRIVATE $<$<COMPILE_LANGUAGE:CXX>:GYRE_AVX512>)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  gyre_add_isa(gyre_kernels neon portable)
endif()

add_subdirectory(cuda)

add_library(gyre_parity parity/cap.cpp parity/elementwise.cpp parity/gemm.cpp parity/layers.cpp
                        parity/operands.cpp parity/parity.cpp)
target_link_libraries(gyre_parity PUBLIC gyre_kernels)
