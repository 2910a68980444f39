set(memory_sources memory/heap_hooks.cpp memory/mapping_hooks.cpp)
target_sources(pinbell-preload PRIVATE ${memory_sources})
# These run inside allocators and sanitizers, and read the words before a block.
set_source_files_properties(${memory_sources} PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all;-fno-builtin")
