# Each script gets the source tree and this build. What it builds is compiled as this build is.
function(gyre_add_package_test name script)
  gyre_add_script_test(${name} ${script} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${ARGN})
  cmake_path(GET CMAKE_COMMAND PARENT_PATH tools)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}" "CXXFLAGS=${CMAKE_CXX_FLAGS}")
  set_property(TEST ${name} PROPERTY ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${tools}")
endfunction()

gyre_add_package_test(install.FetchContentGivesTheLibrary fetch_content.sh)
if(GYRE_INSTALL)
  gyre_add_package_test(install.TheProgramRunsWhereverItIsMoved program.sh)
  gyre_add_package_test(install.FindPackageGivesTheLibrary find_package.sh)
  gyre_add_package_test(install.TheDebianPackageNamesWhatItNeeds debian.sh)
endif()

# The consumer builds this example. A target here gives the linter its flags.
add_executable(own_run EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/docs/examples/own_run.cpp)
target_link_libraries(own_run PRIVATE gyre::lab)
