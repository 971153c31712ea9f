# A project of a user's, which gets Gyre from GYRE_URL or else from where it is installed.
cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)

if(GYRE_URL)
  include(FetchContent)
  FetchContent_Declare(gyre GIT_REPOSITORY ${GYRE_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gyre)
elseif(WITH_LAB)
  find_package(gyre REQUIRED COMPONENTS lab)
  add_executable(own_run ../../../docs/examples/own_run.cpp)
  target_link_libraries(own_run PRIVATE gyre::lab)
else()
  find_package(gyre REQUIRED)
endif()

add_executable(own_model ../../../docs/examples/own_model.cpp)
target_link_libraries(own_model PRIVATE gyre::models gyre::optim)
