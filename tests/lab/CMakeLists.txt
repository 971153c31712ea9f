gyre_add_tests(lab
  SOURCES command_line_test.cpp inputs_test.cpp models_test.cpp study_test.cpp token_files_test.cpp training_test.cpp
          verdict_test.cpp
  LIBRARIES gyre_lab)
add_dependencies(test_lab gyre)
# run_v1 is a run in format version 1, stopped halfway. Users hold such runs, so it is never made again.
target_compile_definitions(test_lab PRIVATE
  GYRE_PROGRAM="$<TARGET_FILE:gyre>" GYRE_RUN_V1="${CMAKE_CURRENT_SOURCE_DIR}/run_v1"
  GYRE_ROOT="${PROJECT_SOURCE_DIR}")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  gyre_add_script_test(lab.RunsOnACpuWithoutAvx512 older_cpu.sh $<TARGET_FILE:gyre> Haswell "scalar, avx2")
  gyre_add_script_test(lab.RunsOnACpuWithoutAvx older_cpu.sh $<TARGET_FILE:gyre> Nehalem scalar)
endif()
