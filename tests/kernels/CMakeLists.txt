gyre_add_tests(kernels SOURCES kernels_test.cpp property_test.cpp LIBRARIES gyre_parity)

# The AVX-512 and AMX kernels once more, over twin/immintrin.h, so that every CPU tests them.
if(GYRE_AVX512)
  set(twin -Og -Wno-psabi -I${CMAKE_CURRENT_SOURCE_DIR}/twin)
  gyre_add_isa(test_kernels avx512_twin avx512 ${twin})
  gyre_add_isa(test_kernels avx512bf16_twin avx512 ${twin} -DGYRE_NATIVE_BF16)
  gyre_add_isa(test_kernels amx_twin avx512 ${twin} -DGYRE_NATIVE_BF16 -DGYRE_AMX)
  target_compile_definitions(test_kernels PRIVATE GYRE_AVX512)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(isa avx2 avx512 avx512bf16 amx)
    if(TARGET gyre_${isa})
      gyre_add_script_test(kernels.KeepsItsSymbolsToItself/${isa} own_symbols.sh ${isa} $<TARGET_OBJECTS:gyre_${isa}>)
    endif()
  endforeach()
  gyre_add_script_test(kernels.NeonMatchesItsReferenceUnderEmulation arm/parity.sh ${CMAKE_CURRENT_BINARY_DIR}/arm)
  set_tests_properties(kernels.NeonMatchesItsReferenceUnderEmulation PROPERTIES COST 100) # So that it starts first.
endif()
add_executable(kernel_parity EXCLUDE_FROM_ALL arm/kernel_parity.cpp)
target_link_libraries(kernel_parity PRIVATE gyre_parity)
