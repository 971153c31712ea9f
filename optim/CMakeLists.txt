find_package(PkgConfig REQUIRED)
pkg_check_modules(LAPACK REQUIRED IMPORTED_TARGET lapacke openblas)

add_library(gyre_optim
  diagnostics.cpp frame_stages.cpp fusion.cpp logit_bound.cpp optimizer.cpp polar.cpp recipes.cpp schedule.cpp
  stage.cpp stages.cpp svd.cpp)
target_link_libraries(gyre_optim PUBLIC gyre_core gyre_kernels PRIVATE PkgConfig::LAPACK OpenMP::OpenMP_CXX)
