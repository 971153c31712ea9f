find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set_property(GLOBAL PROPERTY GYRE_PYTHON_PROGRAM ${Python_EXECUTABLE})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_folder
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG HINTS ${nanobind_folder})

nanobind_add_module(gyre_python NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN gyre batch.cpp module.cpp)
set_target_properties(gyre_python PROPERTIES OUTPUT_NAME _native)
target_compile_definitions(gyre_python PRIVATE GYRE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gyre_python PRIVATE gyre_optim PkgConfig::GYRE_LAPACK OpenMP::OpenMP_CXX)
# The process may hold another fmt and another CUDA runtime, whose symbols must not mix with ours.
target_link_options(gyre_python PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS gyre_python DESTINATION gyre_optim)
endif()
