gyre_add_tests(autograd SOURCES ops_test.cpp tape_test.cpp LIBRARIES gyre_autograd)
