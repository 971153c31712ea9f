find_package(Boost REQUIRED)
find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc i18n)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)

add_library(gyre_lab
  learner.cpp
  bench/benchmarks.cpp bench/cublas.cpp bench/openblas.cpp bench/product_count.cpp bench/timing.cpp
  bench/yardstick.cpp
  data/copy_task.cpp data/dataset.cpp data/download.cpp data/gzip.cpp data/image_files.cpp data/image_set.cpp
  data/byte_pairs.cpp data/text.cpp data/token_files.cpp data/tokenizer_files.cpp data/tokens.cpp data/vocabulary.cpp
  ranks/launch.cpp ranks/ranks.cpp
  report/html.cpp report/plot.cpp report/report.cpp
  run/checkpoint.cpp run/config_file.cpp run/diagnostics.cpp run/evaluation.cpp run/folder.cpp run/metrics.cpp
  run/memory_estimate.cpp run/pretrained.cpp run/saved_tensors.cpp
  run/settings.cpp run/settings_table.cpp run/task.cpp run/train.cpp run/trainer.cpp
  study/arms_file.cpp study/figures.cpp study/job.cpp study/lines.cpp study/measures.cpp study/record.cpp
  study/registration.cpp study/report.cpp study/runner.cpp study/statistics.cpp study/study.cpp study/study_file.cpp
  study/verdict.cpp
  support/json.cpp support/machine.cpp support/process.cpp support/terminal.cpp support/toml.cpp support/values.cpp
  support/json_value.cpp support/mapped_file.cpp support/sha256.cpp support/workers.cpp
  tools/parity.cpp tools/polar_file.cpp tools/sample.cpp tools/training_parity.cpp)
target_link_libraries(gyre_lab
  PUBLIC gyre_autograd gyre_models gyre_optim gyre_parity tomlplusplus::tomlplusplus
  PRIVATE CURL::libcurl PkgConfig::GYRE_LAPACK ICU::uc ICU::i18n OpenSSL::Crypto ZLIB::ZLIB
          $<BUILD_INTERFACE:Boost::headers> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

# cuBLAS is only a yardstick. It is loaded when a benchmark asks for it, so building needs its header alone.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  find_file(GYRE_CUBLAS_HEADER cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(GYRE_CUBLAS_HEADER)
  target_compile_definitions(gyre_lab PRIVATE GYRE_CUBLAS)
  target_link_libraries(gyre_lab PRIVATE $<BUILD_INTERFACE:CUDA::toolkit> ${CMAKE_DL_LIBS})
endif()

add_library(gyre_cli OBJECT
  cli/arguments.cpp cli/bench_command.cpp cli/command_line.cpp cli/geometry_command.cpp cli/model_commands.cpp
  cli/parity_command.cpp cli/run_commands.cpp cli/inspect_command.cpp cli/study_command.cpp)
target_link_libraries(gyre_cli PUBLIC gyre_lab PRIVATE CLI11::CLI11)
file(RELATIVE_PATH studies_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/gyre/studies)
target_compile_definitions(gyre_cli PRIVATE
  GYRE_VERSION="${PROJECT_VERSION}" GYRE_STUDIES="${PROJECT_SOURCE_DIR}/studies"
  GYRE_STUDIES_FROM_PROGRAM="${studies_from_program}")

# Only the program links MPI. NCCL is loaded when a run asks for it, so building needs its header alone.
target_sources(gyre_cli PRIVATE ranks/mpi.cpp ranks/nccl.cpp)
option(GYRE_MPI "Train on several ranks, if MPI is found" ON)
if(GYRE_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(MPI_CXX_FOUND)
  target_compile_definitions(gyre_cli PRIVATE GYRE_MPI)
  target_link_libraries(gyre_cli PRIVATE MPI::MPI_CXX)
  if(CUDAToolkit_FOUND)
    find_path(GYRE_NCCL_INCLUDE nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  endif()
  if(GYRE_NCCL_INCLUDE)
    target_compile_definitions(gyre_cli PRIVATE GYRE_NCCL)
    target_include_directories(gyre_cli SYSTEM PRIVATE ${GYRE_NCCL_INCLUDE})
    target_link_libraries(gyre_cli PRIVATE CUDA::toolkit ${CMAKE_DL_LIBS})
  endif()
endif()

add_executable(gyre cli/main.cpp)
target_link_libraries(gyre PRIVATE gyre_cli)

gyre_publish(gyre-lab-targets lab)
if(GYRE_INSTALL)
  install(TARGETS gyre)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/studies DESTINATION ${CMAKE_INSTALL_DATADIR}/gyre
          PATTERN work EXCLUDE PATTERN report.html EXCLUDE)
  configure_file(gyre-lab.cmake.in ${PROJECT_BINARY_DIR}/package/gyre-lab.cmake @ONLY)
endif()
