// CPU hint instructions.
#pragma once

namespace pinbell::os {

inline void relax_cpu() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

inline void prefetch_for_write(const void* address) {
#if defined(__x86_64__)
    // The builtin would need -mprfchw. Processors that lack the instruction ignore it.
    asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
    __builtin_prefetch(address, 1);
#endif
}

}  // namespace pinbell::os
