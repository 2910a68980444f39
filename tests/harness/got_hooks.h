// Redirects the calls that one loaded library makes to another.
#pragma once

#include <string_view>

namespace harness {

// Overwrites the GOT entries of the loaded library `soname` for the function `symbol`. Does nothing
// if the library is not loaded, or does not import that function.
void redirect_import(const char* soname, std::string_view symbol, void* replacement);

}  // namespace harness
