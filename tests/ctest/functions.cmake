# Registers tests with CTest. docs/testing.md lists the labels.

set(bin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set(build ${PROJECT_BINARY_DIR})
set(run_unprivileged ${CMAKE_CURRENT_LIST_DIR}/run-unprivileged ${build})
set(pytest ${Python_EXECUTABLE} -B -m pytest)
set(all_paths mapped,copied,assisted)
set(timeout_s 900)
# Tests run one at a time, since their peers poll and need a CPU each.
set(common_properties WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} ENVIRONMENT PINBELL_LOG=off
  SKIP_RETURN_CODE 77 RESOURCE_LOCK cpus)

# add_command_test(NAME LABELS ... COMMAND ... [FIXTURES ...] [EXTENDED])
# An EXTENDED test runs only under `ctest -C extended`.
function(add_command_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg EXTENDED "" "LABELS;FIXTURES;COMMAND")
  if(arg_EXTENDED)
    set(configurations CONFIGURATIONS extended)
  endif()
  add_test(NAME ${name} ${configurations} COMMAND ${arg_COMMAND})
  # scripts/vm must reach its own timeout first, to report the guest's state.
  math(EXPR timeout_s "${timeout_s} + 300")
  set_tests_properties(${name} PROPERTIES ${common_properties}
    TIMEOUT ${timeout_s} LABELS "${arg_LABELS}" FIXTURES_REQUIRED "${arg_FIXTURES}")
endfunction()

# Registers a test that reports `reason` and is skipped. The remaining arguments select it.
function(add_skipped_test name reason)
  add_command_test(${name} ${ARGN} COMMAND sh -c "echo 'SKIPPED ${name}: ${reason}' && exit 77")
endfunction()

# add_harness_tests(PREFIX LABELS ... COMMAND ... [SUITES ...])
# Registers each test of a tests/harness program as PREFIX/suite.test.
function(add_harness_tests prefix)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LABELS;SUITES;COMMAND")
  discover_tests(COMMAND ${arg_COMMAND}
    DISCOVERY_ARGS --list ${arg_SUITES} DISCOVERY_MATCH "^(.+)$"
    TEST_NAME "${prefix}/\\1" TEST_ARGS "\\1"
    TEST_PROPERTIES ${common_properties}
      TIMEOUT ${timeout_s} LABELS "native;${arg_LABELS}" FIXTURES_REQUIRED staged_build)
endfunction()

# Registers each test of a GoogleTest program as PREFIX/Suite.Test.
function(add_google_tests prefix target)
  gtest_discover_tests(${target} TEST_PREFIX ${prefix}/ DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES ENVIRONMENT PINBELL_LOG=off TIMEOUT ${timeout_s} FIXTURES_REQUIRED staged_build
      RESOURCE_LOCK cpus)
  # PROPERTIES cannot pass a list.
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}_labels.cmake)
  file(WRITE ${script} "set_tests_properties(\${${target}_TESTS} PROPERTIES LABELS \"${ARGN}\")\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

# add_pytest_files(DIRECTORY LABELS ... COMMAND ...)
# Registers each tests/DIRECTORY/test_NAME.py as DIRECTORY/NAME.
function(add_pytest_files directory)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LABELS;COMMAND")
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${directory}/test_*.py)
  foreach(file ${files})
    string(REGEX REPLACE ".*/test_(.*)\\.py$" "\\1" name ${file})
    add_command_test(${directory}/${name} LABELS native ${arg_LABELS} COMMAND ${arg_COMMAND} -q ${file})
  endforeach()
endfunction()

# add_vm_test(NAME OPTIONS_AND_COMMAND...), with the caller's vm_prefix, vm_options and vm_selection.
function(add_vm_test name)
  add_command_test(${vm_prefix}/${name} ${vm_selection}
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/vm ${vm_options} --timeout ${timeout_s} ${ARGN})
endfunction()

# The module's own tests, and the verbs suite on both of its paths.
function(add_module_tests bin)
  set(suite ${bin}/pinbell run ${bin}/pinbell_sanity)
  add_vm_test(module ${bin}/pinbell_module_tests)
  add_vm_test(verbs/mapped env PINBELL_MODULE=require ${suite} --expect-path mapped)
  add_vm_test(verbs/copied
    env PINBELL_MODULE=require PINBELL_PATHS=copied ${suite} --expect-path copied)
endfunction()
