// The ibv_cq_ex polling API: one CQE at a time, and one field at a time.
#pragma once

#include <infiniband/verbs.h>

#include "os/biased_lock.hpp"

namespace pinbell::verbs {

class CompletionCursor {
public:
    /// Sets the function pointers of a CompletionQueue's ibv_cq_ex.
    static void install_ops(ibv_cq_ex& cq_ex);

    void disable_lock() { needs_lock_ = false; }

private:
    static int start_poll(ibv_cq_ex* cq_ex, ibv_poll_cq_attr* attributes);
    static int next_poll(ibv_cq_ex* cq_ex);
    static void end_poll(ibv_cq_ex* cq_ex);
    static uint64_t read_wallclock_ns(ibv_cq_ex* cq_ex);
    template <auto field, class Value>
    static Value read_field(ibv_cq_ex* cq_ex);

    bool needs_lock_ = true;
    os::BiasedLock lock_;  // guards the rest; held from a successful start_poll() until end_poll()
    ibv_wc current_{};
    uint64_t timestamp_ns_ = 0;
};

}  // namespace pinbell::verbs
