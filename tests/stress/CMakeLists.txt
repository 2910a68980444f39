add_executable(pinbell_stress_tests
  main.cpp
  model/model.cpp model/model_process.cpp model/program.cpp model/remapping.cpp model.cpp
  request_streams.cpp flow.cpp fake_peer.cpp memory_corruptor.cpp warning_capture.cpp
  process_vm.cpp kills.cpp corruption.cpp exhaustion.cpp control_protocol.cpp)
# The fake and corrupt peers use the shared layouts, and nothing else of the library.
target_link_libraries(pinbell_stress_tests PRIVATE pinbell-link-headers)
target_link_libraries(pinbell_stress_tests PRIVATE pinbell_verbs_fixture pinbell_test_resource_fault)
# So that the library calls the tests' own process_vm_writev() and, if sanitized, operator new.
set_target_properties(pinbell_stress_tests PROPERTIES ENABLE_EXPORTS ON)

add_library(pinbell_symbolizer_munmap MODULE symbolizer_munmap.cpp)
target_link_libraries(pinbell_symbolizer_munmap PRIVATE ${CMAKE_DL_LIBS})
use_precompiled_headers(pinbell_stress_tests)
