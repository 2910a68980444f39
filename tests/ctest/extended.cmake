# The extended tests that build what they need themselves, and so run without PINBELL_TESTS.

block()
  set(timeout_s 3600)
  add_command_test(packages EXTENDED LABELS packages COMMAND ${pytest} -v tests/packages)
  add_command_test(frameworks EXTENDED LABELS frameworks
    COMMAND ${PROJECT_SOURCE_DIR}/tests/frameworks/run ${build}/frameworks)
  add_command_test(arm64/build EXTENDED COMMAND ${CMAKE_CURRENT_LIST_DIR}/cross-build ${build}/arm64)
  set_tests_properties(arm64/build PROPERTIES FIXTURES_SETUP arm64_build)
endblock()

block()
  set(bin ${build}/arm64/bin)
  set(vm_prefix arm64)
  set(vm_options --arch arm64)
  set(vm_selection EXTENDED LABELS arm64 FIXTURES arm64_build)
  add_module_tests(${bin})
  foreach(path copied assisted)
    add_vm_test(no-module/verbs/${path}
      --no-module env PINBELL_PATHS=${path} ${bin}/pinbell run ${bin}/pinbell_sanity
      --expect-path ${path})
  endforeach()
  add_vm_test(unit --no-module ${bin}/pinbell_unit_tests --gtest_brief=1)
endblock()

# nvcc supports the distribution's compiler, and not GCC 16.
set(PINBELL_CUDA_FLAGS -arch=native CACHE STRING "nvcc's options for the GPU test")
separate_arguments(cuda_flags UNIX_COMMAND "${PINBELL_CUDA_FLAGS}")
add_command_test(gpu/build EXTENDED
  COMMAND nvcc -ccbin /usr/bin/g++ -std=c++17 ${cuda_flags} -Iuserspace/include tests/api/gpu.cu
    -o ${bin}/pinbell_gpu_test -L${build}/lib -lpinbell -Xlinker -rpath,${build}/lib)
set_tests_properties(gpu/build PROPERTIES FIXTURES_SETUP gpu_build)
add_command_test(gpu/streams EXTENDED LABELS gpu FIXTURES gpu_build COMMAND ${bin}/pinbell_gpu_test)
