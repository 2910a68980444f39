// Injects EMFILE or ENOMEM at each allocation of each call in turn.
#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>

#include "harness/check.h"

namespace harness {

inline std::size_t count_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class ResourceFault {
public:
    // Each value is the errno that a call must return for that fault.
    enum Kind { descriptors = EMFILE, memory = ENOMEM };

    // Runs `scenario(ResourceFault&)` repeatedly. Each run injects the fault into one call, one
    // allocation later than the previous run, and must leak no descriptor.
    template <class Scenario>
    static void inject_at_each_step(Kind kind, Scenario scenario,
                                    SourceLocation location = SourceLocation()) {
        ResourceFault warm_up(kind, -1, 0);  // opens process-lifetime descriptors
        scenario(warm_up);
        const std::size_t initial_fd_count = count_descriptors();
        bool was_injected = false;
        for (int target_call = 0, allowed_count = 0; target_call < warm_up.call_count_;) {
            const ScopedTrace trace("call %d, fault after %d allocations", target_call,
                                    allowed_count);
            ResourceFault fault(kind, target_call, allowed_count);
            scenario(fault);
            if (!wait_until([&] { return count_descriptors() <= initial_fd_count; }))
                fail_test(location, "the scenario leaked a descriptor");
            was_injected |= fault.was_injected_;
            allowed_count = fault.was_injected_ ? allowed_count + 1 : 0;
            if (allowed_count == 0) ++target_call;
        }
        if (!was_injected) fail_test(location, "no call failed with the injected fault");
    }

    // Returns the result of `call`, made while no descriptor can be allocated.
    template <class Call>
    static auto call_without_free_fds(Call call) {
        return ResourceFault(descriptors, 0, 0).call_with_fault(call);
    }

    // `call` returns 0 or an errno. Returns false if it failed with the injected fault; any other
    // error fails the test.
    template <class Call>
    bool try_call(Call call, SourceLocation location = SourceLocation()) {
        const bool is_target = call_count_++ == target_call_;
        const int error = is_target ? call_with_fault(call) : call();
        if (error == 0) return true;
        if (!is_target || error != kind_)
            fail_test(location, "the call failed with unexpected errno %d", error);
        was_injected_ = true;
        return false;
    }

    // As try_call(), but repeats a failed call and expects it to succeed.
    template <class Call>
    void call_and_retry(Call call, SourceLocation location = SourceLocation()) {
        if (try_call(call, location)) return;
        if (const int error = call()) fail_test(location, "the retry failed with errno %d", error);
    }

private:
    ResourceFault(Kind kind, int target_call, int allowed_count)
        : kind_(kind), target_call_(target_call), allowed_count_(allowed_count) {}

    template <class Call>
    auto call_with_fault(Call call) {
        enable_fault();
        const auto result = call();
        disable_fault();
        return result;
    }

    void enable_fault();
    void disable_fault();

    Kind kind_;
    int target_call_;
    int allowed_count_;
    int call_count_ = 0;
    bool was_injected_ = false;
    rlimit saved_limit_{};
};

}  // namespace harness
