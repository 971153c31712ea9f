# The kernels and their parity cases alone, for a cross compiler that has no Arm libraries. See parity.sh.
cmake_minimum_required(VERSION 4.4)
project(gyre_arm LANGUAGES CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-O1 -DNDEBUG -Wno-psabi)

find_package(OpenMP REQUIRED)
find_package(nlohmann_json REQUIRED)
add_library(fmt::fmt INTERFACE IMPORTED)
target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)

cmake_path(SET PROJECT_SOURCE_DIR NORMALIZE "${CMAKE_CURRENT_SOURCE_DIR}/../../..")
add_subdirectory("${PROJECT_SOURCE_DIR}/core" core)
add_subdirectory("${PROJECT_SOURCE_DIR}/kernels" kernels)

add_executable(kernel_parity kernel_parity.cpp)
target_link_libraries(kernel_parity PRIVATE gyre_parity)
