add_library(gyre_optim
  cap_stages.cpp decay_stage.cpp diagnostics.cpp frame_stages.cpp fusion.cpp logit_bound.cpp low_rank_stages.cpp
  optimizer.cpp polar.cpp recipes.cpp row_stages.cpp schedule.cpp settings.cpp sphere_stages.cpp stage.cpp
  stages.cpp svd.cpp tether_stage.cpp update_diagnostics.cpp)
target_link_libraries(gyre_optim PUBLIC gyre_core gyre_kernels PRIVATE PkgConfig::GYRE_LAPACK OpenMP::OpenMP_CXX)

if(GYRE_PYTHON)
  add_subdirectory(python)
endif()
