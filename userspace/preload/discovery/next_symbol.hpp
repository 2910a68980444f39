// Forwards an interposed call to the next definition: the C library's, or another interposer's.
#pragma once

#include <dlfcn.h>

#include <atomic>

namespace pinbell::discovery {

/// Needs no constructor, lock or guard: a sanitizer's start-up or malloc itself may be the caller.
template <class Function>
class NextSymbol {
public:
    /// `version` is for a function that some C libraries keep only for old programs.
    constexpr explicit NextSymbol(const char* name, const char* version = nullptr)
        : name_(name), version_(version) {}

    Function* get() {
        Function* function = function_.load(std::memory_order_relaxed);
        return function ? function : resolve_symbol();
    }

    bool is_resolved() const { return function_.load(std::memory_order_relaxed) != nullptr; }

private:
    [[gnu::cold]] Function* resolve_symbol() {
        void* address = dlsym(RTLD_NEXT, name_);
        if (!address && version_) address = dlvsym(RTLD_NEXT, name_, version_);
        auto* function = reinterpret_cast<Function*>(address);
        function_.store(function,
                        std::memory_order_relaxed);  // racing threads store the same value
        return function;
    }

    const char* name_;
    const char* version_;
    std::atomic<Function*> function_ = nullptr;
};

inline constinit NextSymbol<void*(const char*, int) noexcept> next_dlopen("dlopen");

}  // namespace pinbell::discovery
