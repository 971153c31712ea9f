gyre_add_tests(optim
  SOURCES dervish_test.cpp optimizer_test.cpp recipes_test.cpp spectra_test.cpp
  LIBRARIES gyre_optim OpenMP::OpenMP_CXX)
