gyre_add_tests(models SOURCES learner_test.cpp transformer_test.cpp LIBRARIES gyre_lab)

add_executable(own_model ${PROJECT_SOURCE_DIR}/docs/examples/own_model.cpp)
target_link_libraries(own_model PRIVATE gyre_models gyre_optim)
add_test(NAME examples.own_model COMMAND own_model)
set_tests_properties(examples.own_model PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
