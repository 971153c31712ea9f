gyre_add_tests(kernels SOURCES kernels_test.cpp LIBRARIES gyre_parity)

# The AVX-512 and AMX kernels once more, over twin/immintrin.h, so that every CPU tests them.
set(twin -O1 -Wno-psabi -I${CMAKE_CURRENT_SOURCE_DIR}/twin)
gyre_add_isa(test_kernels avx512_twin avx512 ${twin})
gyre_add_isa(test_kernels avx512bf16_twin avx512 ${twin} -DGYRE_NATIVE_BF16)
gyre_add_isa(test_kernels amx_twin avx512 ${twin} -DGYRE_NATIVE_BF16 -DGYRE_AMX)
