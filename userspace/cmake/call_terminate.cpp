// GCC 14 and later call this function when an exception leaves a noexcept function. The definition
// in the compiler's archive would bring a second std::terminate, which ignores std::set_terminate.
#include <cxxabi.h>

#include <exception>

extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
    if (exception) abi::__cxa_begin_catch(exception);
    std::terminate();
}
