gyre_add_tests(lab
  SOURCES command_line_test.cpp inputs_test.cpp models_test.cpp ranks_test.cpp study_test.cpp token_files_test.cpp
          pretrained_test.cpp survival_test.cpp training_test.cpp verdict_test.cpp
  LIBRARIES gyre_lab)
add_dependencies(test_lab gyre)
# run_v1 is a run in format version 1, stopped halfway. Users hold such runs, so it is never made again.
target_compile_definitions(test_lab PRIVATE
  GYRE_PROGRAM="$<TARGET_FILE:gyre>" GYRE_RUN_V1="${CMAKE_CURRENT_SOURCE_DIR}/run_v1"
  GYRE_ROOT="${PROJECT_SOURCE_DIR}")

# Programs for mpirun to start. The second is gyre over the twins of CUDA and NCCL.
add_executable(train_each train_each.cpp)
target_link_libraries(train_each PRIVATE gyre_cli)
add_dependencies(test_lab train_each)
get_target_property(features gyre_cli COMPILE_DEFINITIONS)
if("GYRE_MPI" IN_LIST features)
  set(mpirun ${MPIEXEC_EXECUTABLE})
endif()
if("GYRE_NCCL" IN_LIST features)
  find_package(MPI REQUIRED COMPONENTS CXX)
  find_package(CUDAToolkit REQUIRED)
  add_executable(gyre_on_twin ${PROJECT_SOURCE_DIR}/lab/cli/main.cpp ../cuda/twin/nccl.cpp)
  target_include_directories(gyre_on_twin SYSTEM PRIVATE ${GYRE_NCCL_INCLUDE})
  target_link_libraries(gyre_on_twin PRIVATE gyre_cli gyre_cuda_twin CUDA::toolkit MPI::MPI_CXX)
  set_target_properties(gyre_on_twin PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(test_lab gyre_on_twin)
  set(on_twin $<TARGET_FILE:gyre_on_twin>)
endif()
target_compile_definitions(test_lab PRIVATE
  GYRE_MPIRUN="${mpirun}" GYRE_TRAIN_EACH="$<TARGET_FILE:train_each>" GYRE_ON_TWIN="${on_twin}")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  gyre_add_script_test(lab.RunsOnACpuWithoutAvx512 older_cpu.sh $<TARGET_FILE:gyre> Haswell "scalar, avx2")
  gyre_add_script_test(lab.RunsOnACpuWithoutAvx older_cpu.sh $<TARGET_FILE:gyre> Nehalem scalar)
endif()
