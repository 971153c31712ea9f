cmake_minimum_required(VERSION 3.22)
project(gyre VERSION 0.1.0 LANGUAGES CXX)

option(GYRE_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GYRE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Option structs leave most fields at their defaults, which -Wextra would report.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${GYRE_WERROR}>:-Werror>)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED)

add_subdirectory(core)
add_subdirectory(kernels)
add_subdirectory(autograd)
add_subdirectory(models)
add_subdirectory(optim)
add_subdirectory(lab)

if(GYRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
