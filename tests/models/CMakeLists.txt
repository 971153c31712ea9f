gyre_add_tests(models SOURCES learner_test.cpp tether_test.cpp transformer_test.cpp variants_test.cpp LIBRARIES gyre_lab)

# Each example ends by checking its own result.
foreach(example nearest_unitary own_model own_stage three_views)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/docs/examples/${example}.cpp)
  target_link_libraries(${example} PRIVATE gyre_models gyre_optim)
  target_compile_options(${example} PRIVATE -O0)
  add_test(NAME examples.${example} COMMAND ${example})
  set_tests_properties(examples.${example} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endforeach()
