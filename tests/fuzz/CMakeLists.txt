gyre_add_tests(fuzz SOURCES entry.cpp parsers.cpp seeds_test.cpp LIBRARIES gyre_lab)

# fuzz.sh builds this, with clang. The parsers are compiled again, with coverage and sanitizers, and take the
# place of their objects in the libraries.
set(parser_sources
  core/safetensors.cpp core/shape.cpp
  lab/data/byte_pairs.cpp lab/data/gzip.cpp lab/data/image_files.cpp lab/data/image_set.cpp lab/data/text.cpp
  lab/data/token_files.cpp lab/data/tokenizer_files.cpp lab/run/checkpoint.cpp lab/run/metrics.cpp
  lab/study/arms_file.cpp lab/study/lines.cpp lab/study/measures.cpp lab/study/record.cpp lab/study/study_file.cpp
  lab/support/json.cpp lab/support/json_value.cpp lab/support/toml.cpp lab/support/values.cpp)
list(TRANSFORM parser_sources PREPEND ${PROJECT_SOURCE_DIR}/)
add_executable(fuzzer EXCLUDE_FROM_ALL entry.cpp parsers.cpp ${parser_sources})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzzer PRIVATE ${sanitizers} -O1 -gline-tables-only -w)
target_compile_definitions(fuzzer PRIVATE _GLIBCXX_ASSERTIONS)
target_link_libraries(fuzzer PRIVATE gyre_lab ${sanitizers})
set(with_clang bash ${CMAKE_CURRENT_SOURCE_DIR}/with_clang.sh)
set_target_properties(fuzzer PROPERTIES
  CXX_COMPILER_LAUNCHER "${with_clang}" CXX_LINKER_LAUNCHER "${with_clang}" EXPORT_COMPILE_COMMANDS OFF)

foreach(target test_fuzz fuzzer)
  target_compile_definitions(${target} PRIVATE GYRE_ROOT="${PROJECT_SOURCE_DIR}")
endforeach()
