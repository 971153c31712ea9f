add_library(gyre_models parameter_set.cpp transformer.cpp)
target_link_libraries(gyre_models PUBLIC gyre_autograd)
