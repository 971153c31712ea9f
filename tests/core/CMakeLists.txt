gyre_add_tests(core SOURCES core_test.cpp LIBRARIES gyre_core)
