find_package(GTest REQUIRED)
include(GoogleTest)

# One test program per layer. Tests spend their time in the libraries, so they build without optimisation.
function(gyre_add_tests layer)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(test_${layer} ${arg_SOURCES})
  target_link_libraries(test_${layer} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(test_${layer} PRIVATE -O0)
  set_target_properties(test_${layer} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  # Tests run side by side, and threads that spin while they wait would starve each other.
  gtest_discover_tests(test_${layer} TEST_PREFIX ${layer}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
                       PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

# A script that lacks a tool exits with 77, which shows as a skip.
function(gyre_add_script_test name script)
  add_test(NAME ${name} COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT OMP_WAIT_POLICY=passive LABELS script)
endfunction()

gyre_add_script_test(run.InstallsBuildsAndRuns run_test.sh ${PROJECT_SOURCE_DIR}/run)

foreach(layer core kernels cuda autograd models optim lab fuzz install python)
  add_subdirectory(${layer})
endforeach()
