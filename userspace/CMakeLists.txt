pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

# rdma-core's libraries are found at run time.
add_system_headers(pinbell-rdma-core-headers ${ibverbs_INCLUDE_DIRS} ${rdmacm_INCLUDE_DIRS})
add_library(pinbell-public-headers INTERFACE)
target_include_directories(pinbell-public-headers INTERFACE include)
target_link_libraries(pinbell-public-headers INTERFACE pinbell-rdma-core-headers)

# An archive, so that each library and program takes only what it calls.
add_layer(os STATIC Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(pinbell-os-headers INTERFACE ${PROJECT_SOURCE_DIR}/kernel)

add_layer(link OBJECT pinbell-os-headers pinbell-public-headers)
add_layer(verbs OBJECT pinbell-link-headers)

# cm/ and api/ reach the device only through its two function tables.
add_library(pinbell-device-tables INTERFACE)
set(tables_directory ${PROJECT_BINARY_DIR}/layers/device-tables)
file(MAKE_DIRECTORY ${tables_directory}/verbs)
foreach(header verbs/entry_points.hpp verbs/extensions.hpp)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${tables_directory}/${header} SYMBOLIC)
endforeach()
target_include_directories(pinbell-device-tables INTERFACE ${tables_directory})
target_link_libraries(pinbell-device-tables INTERFACE pinbell-os-headers pinbell-public-headers)

add_layer(cm OBJECT pinbell-device-tables)
add_layer(api OBJECT pinbell-device-tables PkgConfig::sodium)

# All that libpinbell contains, for the tests that call what it does not export.
add_library(pinbell-core INTERFACE)
foreach(layer pinbell-link pinbell-verbs pinbell-cm pinbell-api)
  target_link_libraries(pinbell-core INTERFACE ${layer})
  target_sources(pinbell-core INTERFACE $<TARGET_OBJECTS:${layer}>)
  target_compile_definitions(${layer} PRIVATE PINBELL_VERSION="${PROJECT_VERSION}")
  # A post crosses a dozen files; link-time optimisation makes it one function.
  target_compile_options(${layer} PRIVATE $<$<BOOL:${PINBELL_LTO}>:-flto=auto>)
  # ThreadSanitizer ignores this library's calls by their return address, which a tail call hides.
  target_compile_options(${layer} PRIVATE -fno-optimize-sibling-calls)
endforeach()
target_compile_options(pinbell-os PRIVATE -fno-optimize-sibling-calls)
target_link_libraries(pinbell-core INTERFACE pinbell-os)
target_link_options(pinbell-core INTERFACE $<$<BOOL:${PINBELL_LTO}>:-flto=auto>)

configure_file(libpinbell.map.in libpinbell.map @ONLY)
add_library(pinbell SHARED)
target_include_directories(pinbell PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(pinbell PRIVATE pinbell-core)
# Never unloaded: fork handlers and progress threads outlive a dlclose.
target_link_options(pinbell PRIVATE LINKER:-z,defs,-z,nodelete)
add_version_script(pinbell ${CMAKE_CURRENT_BINARY_DIR}/libpinbell.map)
set_target_properties(pinbell PROPERTIES SOVERSION 1)

add_layer(rendezvous STATIC pinbell-os pinbell-public-headers)
add_subdirectory(tensor)
if(SKBUILD OR (PINBELL_TESTS AND NOT CMAKE_CROSSCOMPILING))
  add_subdirectory(python)
endif()
add_subdirectory(preload)
add_subdirectory(tools)
