# The tests that need no VM.
include(GoogleTest)

set(stage ${CMAKE_CURRENT_LIST_DIR}/stage)
add_test(NAME stage/create COMMAND ${stage} create ${build})
add_test(NAME stage/remove COMMAND ${stage} remove ${build})
set_tests_properties(stage/create PROPERTIES FIXTURES_SETUP staged_build)
set_tests_properties(stage/remove PROPERTIES FIXTURES_CLEANUP staged_build)

add_google_tests(unit pinbell_unit_tests native unit quick)
add_google_tests(fuzz pinbell_fuzz_tests native fuzz)

set(suite ${bin}/pinbell_sanity)
add_harness_tests(verbs/default LABELS verbs quick COMMAND ${run_unprivileged} ${all_paths} ${suite})
add_harness_tests(verbs/mapped LABELS verbs mapped
  COMMAND ${run_unprivileged} mapped ${suite} --memory memfd --expect-path mapped)
foreach(path copied assisted)
  add_harness_tests(verbs/${path} LABELS verbs ${path}
    COMMAND ${run_unprivileged} ${path} ${suite} --expect-path ${path})
endforeach()
set(ordinary_path assisted)
set(memfd_path mapped)
foreach(memory ordinary memfd)
  add_harness_tests(verbs/containers-${memory} LABELS verbs containers
    COMMAND ${run_unprivileged} ${all_paths} ${suite} --apart --memory ${memory}
      --expect-path ${${memory}_path})
endforeach()

set(suite ${bin}/pinbell_stress_tests)
add_harness_tests(stress/default LABELS stress COMMAND ${run_unprivileged} ${all_paths} ${suite})
add_harness_tests(stress/mapped LABELS stress mapped
  COMMAND ${run_unprivileged} mapped ${suite} --memory memfd --seed 2)
foreach(path copied assisted)
  add_harness_tests(stress/${path} LABELS stress ${path} SUITES model kills corruption
    COMMAND ${run_unprivileged} ${path} ${suite} --seed 3)
endforeach()

if(TARGET pinbell_ordering_tests)
  add_harness_tests(ordering LABELS ordering COMMAND pinbell_ordering_tests)
else()
  add_skipped_test(ordering "Relacy is not installed" LABELS native ordering)
endif()

foreach(sanitizer address thread)
  set(sanitize ${PROJECT_SOURCE_DIR}/tests/stress/sanitize ${build} ${sanitizer})
  # The build uses the CPU time that the other tests leave idle.
  add_command_test(sanitizer/${sanitizer}/build COMMAND nice -n 15 ${sanitize})
  set_tests_properties(sanitizer/${sanitizer}/build
    PROPERTIES FIXTURES_SETUP ${sanitizer}_build RESOURCE_LOCK compiler TIMEOUT 1800)
  add_command_test(sanitizer/${sanitizer}/stress LABELS native sanitizer FIXTURES ${sanitizer}_build
    COMMAND ${sanitize} pinbell_stress_tests --rounds 50 model kills corruption control)
endforeach()

add_harness_tests(cm LABELS cm COMMAND ${run_unprivileged} ${all_paths} ${bin}/pinbell_cm_tests)

add_harness_tests(api LABELS api COMMAND ${run_unprivileged} ${all_paths} ${bin}/pinbell_api_tests)
add_harness_tests(api/no-preload LABELS api SUITES unmapping
  COMMAND env PINBELL_MODULE=off ${bin}/pinbell_api_tests)

set_property(TARGET pinbell_tensor_tests PROPERTY TEST_LAUNCHER ${run_unprivileged} ${all_paths})
add_google_tests(tensor pinbell_tensor_tests native tensor)
set(suite ${bin}/pinbell_slice_tests)
add_harness_tests(slices/default LABELS tensor COMMAND ${run_unprivileged} ${all_paths} ${suite})
add_harness_tests(slices/copied LABELS tensor copied SUITES fetching slices publishing withdrawing
  COMMAND ${run_unprivileged} copied ${suite})
add_command_test(group/kills LABELS native tensor
  COMMAND ${PROJECT_SOURCE_DIR}/tests/group/kills.py ${build} 1 1000)

add_pytest_files(python LABELS python
  COMMAND env PYTHONPATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libpinbell-python ${pytest})
add_pytest_files(programs LABELS programs COMMAND ${pytest} --build=${build})
