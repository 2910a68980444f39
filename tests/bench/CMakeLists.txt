add_executable(pinbell_bench api.cpp control_path.cpp features.cpp main.cpp peer_exit.cpp scale.cpp
  setup.cpp sleeping_clients.cpp)
target_link_libraries(pinbell_bench PRIVATE pinbell_verbs_fixture pinbell PkgConfig::rdmacm)

add_executable(pinbell_bench_limit limit.cpp)
target_link_libraries(pinbell_bench_limit PRIVATE Threads::Threads)

add_executable(pinbell_bench_member member.cpp)
target_link_libraries(pinbell_bench_member PRIVATE pinbell-tensor)
use_system_runtime(pinbell_bench_member)
use_precompiled_headers(pinbell_bench)
