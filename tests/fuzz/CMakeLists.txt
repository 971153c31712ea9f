add_library(gyre_parsers OBJECT entry.cpp parsers.cpp)
target_link_libraries(gyre_parsers PUBLIC gyre_lab)
target_compile_definitions(gyre_parsers PUBLIC GYRE_ROOT="${PROJECT_SOURCE_DIR}")
target_compile_options(gyre_parsers PRIVATE -O0)

gyre_add_tests(fuzz SOURCES seeds_test.cpp LIBRARIES gyre_parsers)

# fuzz.sh builds this, with the preset `fuzz`.
add_executable(fuzzer EXCLUDE_FROM_ALL $<TARGET_OBJECTS:gyre_parsers>)
target_link_libraries(fuzzer PRIVATE gyre_lab -fsanitize=fuzzer)
