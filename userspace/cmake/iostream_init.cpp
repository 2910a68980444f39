// Since GCC 13, <iostream> refers to this symbol and leaves std::cout's construction to libstdc++.
// An older libstdc++ expects its users to construct it, and the definition in the compiler's
// archive would bring a second set of streams.
#include <ios>

namespace {

[[gnu::init_priority(101)]] const std::ios_base::Init standard_streams;

}  // namespace

extern const char iostream_marker asm("_ZSt21ios_base_library_initv");
const char iostream_marker = 0;
