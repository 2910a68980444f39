#include "os/liveness_futex.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "os/error.hpp"

namespace pinbell::os {

LivenessFutex::Owner::Owner(LivenessFutex& futex) : futex_(futex) {
    // FUTEX_WAITERS makes the kernel try a wake-up for each entry, which lengthens its walk.
    const uint32_t owner_value = gettid() | FUTEX_WAITERS;
    robust_list* previous = &head_.list;
    for (size_t i = 0; i < entries_.size(); ++i) {
        futex.words_[i].value.store(owner_value, std::memory_order_release);
        previous = previous->next = &entries_[i];
    }
    previous->next = &head_.list;
    head_.futex_offset = reinterpret_cast<intptr_t>(futex.words_.data()) -
                         reinterpret_cast<intptr_t>(entries_.data());
    check_syscall(syscall(SYS_set_robust_list, &head_, sizeof head_), "register a robust futex");
}

LivenessFutex::Owner::~Owner() {
    futex_.words_.front().value.store(0, std::memory_order_release);
    syscall(SYS_set_robust_list, nullptr, sizeof head_);
}

}  // namespace pinbell::os
