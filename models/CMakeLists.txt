add_library(gyre_models attention.cpp classifier.cpp config.cpp mixture.cpp parameter_set.cpp transformer.cpp)
target_link_libraries(gyre_models PUBLIC gyre_autograd)
