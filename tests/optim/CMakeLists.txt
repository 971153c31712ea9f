gyre_add_tests(optim
  SOURCES bounds_test.cpp dervish_test.cpp family_test.cpp optimizer_test.cpp property_test.cpp recipes_test.cpp
          spectra_test.cpp tether_test.cpp
  LIBRARIES gyre_optim OpenMP::OpenMP_CXX)
