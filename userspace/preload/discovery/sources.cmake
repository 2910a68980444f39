set(discovery_sources discovery/dlopen.cpp discovery/path_hooks.cpp discovery/path_redirect.cpp)
target_sources(pinbell-preload PRIVATE ${discovery_sources})

# Replaces /sys/class/infiniband/pinbell0, and must stay beside the preload.
set(sysfs_directory libpinbell-sysfs)
# The file also keeps the directories in a wheel, which drops empty ones.
file(CONFIGURE OUTPUT ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${sysfs_directory}/device/net/lo/ifindex
  CONTENT "1\n")

# Replaces libibverbs in a dlopen, and must stay there too.
add_library(pinbell-verbs-shim MODULE discovery/verbs_shim.cpp)
set_target_properties(pinbell-verbs-shim PROPERTIES OUTPUT_NAME pinbell-verbs)
target_link_libraries(pinbell-verbs-shim PRIVATE pinbell-preload PkgConfig::ibverbs)
target_link_options(pinbell-verbs-shim PRIVATE LINKER:--no-as-needed,--disable-new-dtags)

# Whatever the build type, dlopen needs its tail call. The C library declares paths non-null, yet
# Rust programs probe statx with a null one.
set(discovery_options -O2 -foptimize-sibling-calls -fno-sanitize=all -fno-delete-null-pointer-checks)
set(discovery_definitions
  PINBELL_VERBS_LIBRARY="libpinbell-verbs.so"
  PINBELL_SYSFS_DIRECTORY="${sysfs_directory}")
set_source_files_properties(${discovery_sources} PROPERTIES
  COMPILE_OPTIONS "${discovery_options}" COMPILE_DEFINITIONS "${discovery_definitions}")
