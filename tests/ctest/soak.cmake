# The long forms of the reliability tests. See docs/reliability.md.
set(PINBELL_SOAK_SEED 1 CACHE STRING "The seed of the soak tests")

block()
  set(timeout_s 3600)
  set(soak_options --seed ${PINBELL_SOAK_SEED} --timeout ${timeout_s})
  set(stress ${bin}/pinbell_stress_tests ${soak_options})

  set(vm_prefix soak/device)
  set(vm_selection EXTENDED LABELS soak soak-device)
  set(mapped_options --memory memfd)
  foreach(path mapped copied assisted)
    set(command FIXTURES staged_build COMMAND ${run_unprivileged} ${path} ${stress} ${${path}_options})
    add_command_test(soak/device/${path}/model ${vm_selection} ${command} --rounds 10000 model kills)
    add_command_test(soak/device/${path}/corruption ${vm_selection}
      ${command} --rounds 2000 corruption control)
  endforeach()
  add_vm_test(vm --soft-roce tests/stress/in-vm ${build} 500 ${soak_options})
  add_command_test(soak/device/ordering ${vm_selection}
    COMMAND ${bin}/pinbell_ordering_tests ${soak_options} --rounds 5)

  foreach(sanitizer address thread)
    foreach(program pinbell_sanity pinbell_cm_tests pinbell_api_tests)
      add_command_test(soak/sanitized/${sanitizer}/${program} EXTENDED LABELS soak soak-sanitized
        FIXTURES ${sanitizer}_build
        COMMAND ${PROJECT_SOURCE_DIR}/tests/stress/sanitize ${build} ${sanitizer} ${program})
    endforeach()
    set_property(TEST sanitizer/${sanitizer}/stress APPEND PROPERTY LABELS soak soak-sanitized)
  endforeach()

  set(vm_prefix soak/module)
  set(vm_options --kernel debug)
  set(vm_selection EXTENDED LABELS soak soak-module)
  set(suite ${bin}/pinbell_module_tests ${soak_options})
  add_vm_test(all ${suite})
  add_vm_test(page-table-check --append page_table_check=on ${suite} *where_page_tables_are_checked)
  add_vm_test(races ${suite} --rounds 300 race paging)
  add_vm_test(random ${suite} --rounds 1000000 random)
  add_vm_test(device env PINBELL_MODULE=require ${bin}/pinbell run ${stress} --rounds 100 model kills)

  add_command_test(soak/parsers EXTENDED LABELS soak soak-parsers
    COMMAND ${PROJECT_SOURCE_DIR}/tests/fuzz/run ${build} 600)
endblock()
