add_library(gyre_core device.cpp file.cpp memory.cpp parallel.cpp parameter.cpp random.cpp safetensors.cpp shape.cpp
                      tensor.cpp turnstile.cpp)
target_include_directories(gyre_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(gyre_core PUBLIC cxx_std_23)
target_link_libraries(gyre_core PUBLIC fmt::fmt PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> OpenMP::OpenMP_CXX)
