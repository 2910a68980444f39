# The tests in the VM, on the distribution's kernels and, as extended tests, on others.
set(PINBELL_TEST_KERNELS "" CACHE STRING "The kernels to boot, instead of those that scripts/vm lists")

function(get_kernels variable option)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/vm ${option} OUTPUT_VARIABLE output)
  string(REGEX MATCHALL "[^\n]+" kernels "${output}")
  set(${variable} ${kernels} PARENT_SCOPE)
endfunction()

# The remaining arguments are vm_selection.
function(add_kernel_tests prefix kernel)
  set(vm_prefix ${prefix}/${kernel})
  set(vm_options --kernel ${kernel})
  set(vm_selection ${ARGN})
  add_module_tests(${bin})
  add_vm_test(api --soft-roce tests/api/in-vm ${build})
  add_vm_test(programs --soft-roce tests/programs/with-module ${build})
endfunction()

function(add_kernel_independent_tests kernel)
  set(vm_prefix vm/${kernel})
  set(vm_options --kernel ${kernel})
  set(vm_selection LABELS vm)
  add_command_test(vm/self-test LABELS vm COMMAND ${PROJECT_SOURCE_DIR}/tests/module/host_tests.sh)
  # Another device shows whether the suite itself is right.
  add_vm_test(verbs/soft-roce --no-module --soft-roce ${bin}/pinbell_sanity --device rxe0 --gid-index 1)
  add_vm_test(stress --soft-roce tests/stress/in-vm ${build} 20)
  add_vm_test(cm --soft-roce ${bin}/pinbell run ${bin}/pinbell_cm_tests)
  add_vm_test(group --no-module --soft-roce tests/group/in-vm ${build})

  set(cases "example uc 65536" "example srq 65536" "perftest_with ib_write_bw 65536 -R" cm_rping
    "qperf_test rc_bw" "in_own_network fabric msg 65536")
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/install-deps --conda-directory
    OUTPUT_VARIABLE conda_directory OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(conda_directory)
    list(APPEND cases "from_conda ucx rc_verbs,ud_verbs tag_bw 262144")
  else()
    add_skipped_test(vm/${kernel}/clients/ucx "micromamba is not installed" LABELS vm)
  endif()
  add_vm_test(clients
    env PINBELL_MODULE=require CONDA_DIRECTORY=${conda_directory} tests/programs/clients ${build} ${cases})
endfunction()

get_kernels(default_kernels --list-kernels)
get_kernels(other_kernels --other-kernels)
set(probed_kernels ${default_kernels})
if(PINBELL_TEST_KERNELS)
  set(default_kernels ${PINBELL_TEST_KERNELS})
  set(other_kernels ${PINBELL_TEST_KERNELS})
endif()
list(APPEND probed_kernels ${other_kernels})
list(REMOVE_DUPLICATES probed_kernels)

foreach(kernel ${default_kernels})
  add_kernel_tests(vm ${kernel} LABELS vm)
endforeach()
if(default_kernels)
  list(GET default_kernels 0 kernel)
  add_kernel_independent_tests(${kernel})
else()
  add_command_test(vm LABELS vm
    COMMAND sh -c "echo 'no kernel to boot here, use scripts/test --native' && exit 1")
endif()

foreach(kernel ${other_kernels})
  add_kernel_tests(kernels ${kernel} EXTENDED LABELS kernels)
endforeach()
if(NOT other_kernels)
  add_command_test(kernels EXTENDED LABELS kernels
    COMMAND sh -c "echo 'only Debian has other kernels to boot' && exit 1")
endif()
set(probe_tests ${PROJECT_SOURCE_DIR}/tests/module/probe_tests.sh)
foreach(kernel ${probed_kernels})
  add_command_test(kernels/${kernel}/probes EXTENDED LABELS kernels COMMAND ${probe_tests} ${kernel})
endforeach()
add_command_test(kernels/clang EXTENDED LABELS kernels COMMAND ${probe_tests} --clang)
