add_library(gyre_autograd
  arithmetic.cpp gradient_check.cpp packed_weights.cpp tape.cpp
  attention.cpp attention_variants.cpp cross_entropy.cpp dropout.cpp elementwise.cpp embedding.cpp gemm.cpp layer_norm.cpp layout.cpp
  newton_schulz.cpp reduce.cpp rope.cpp)
target_link_libraries(gyre_autograd PUBLIC gyre_core gyre_kernels)
