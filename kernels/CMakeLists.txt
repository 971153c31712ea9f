add_library(gyre_kernels backend.cpp view.cpp cpu/detect.cpp reference/attention.cpp reference/backend.cpp
                         reference/elementwise.cpp reference/gemm.cpp reference/layers.cpp)
target_link_libraries(gyre_kernels PUBLIC gyre_core)
