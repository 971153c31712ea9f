# Without GYRE_PYTHON there is no program to name, and each test shows as skipped.
get_property(python GLOBAL PROPERTY GYRE_PYTHON_PROGRAM)
set(site ${CMAKE_CURRENT_BINARY_DIR}/site)

gyre_add_package_test(python.PipInstallsIt install.sh ${site} ${python})
set_tests_properties(python.PipInstallsIt PROPERTIES FIXTURES_SETUP python)

gyre_add_script_test(python.Polar pytest.sh polar_test.py numpy ${site} ${python})
gyre_add_script_test(python.TorchOptimizers pytest.sh optimizers torch ${site} ${python})
set_tests_properties(python.Polar python.TorchOptimizers PROPERTIES FIXTURES_REQUIRED python)
