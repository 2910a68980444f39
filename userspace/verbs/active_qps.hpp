// The QPs of a PD that have used its lkeys since the last deregistration, which therefore waits
// for these and not for all.
#pragma once

#include <list>
#include <mutex>

namespace pinbell::verbs {

class QueuePair;

class ActiveQps {
public:
    /// Embedded in each QP, and guarded by its lock. mark_idle() and for_each() also need the
    /// context's set-up lock. It must be idle when it is destroyed.
    class Membership {
    public:
        Membership(ActiveQps& set, QueuePair& qp) : set_(set), idle_node_{&qp} {}
        Membership(const Membership&) = delete;
        Membership& operator=(const Membership&) = delete;

        /// Call before an lkey is checked. The lock orders that check after any revocation that
        /// has not waited for this QP.
        void mark_active() {
            if (!idle_node_.empty()) [[unlikely]]
                move_node(set_.active_, idle_node_);
        }

        void mark_idle() {
            if (idle_node_.empty()) move_node(idle_node_, set_.active_);
        }

    private:
        [[gnu::noinline]] void move_node(std::list<QueuePair*>& to, std::list<QueuePair*>& from) {
            const std::lock_guard guard(set_.lock_);
            to.splice(to.end(), from, node_);
        }

        ActiveQps& set_;
        std::list<QueuePair*> idle_node_;  // holds the node while it is not in the set
        const std::list<QueuePair*>::iterator node_ = idle_node_.begin();
    };

    /// Visits the QPs that are active now. `visit` must call mark_idle().
    template <class Visit>
    void for_each(Visit visit) {
        std::unique_lock guard(lock_);
        for (size_t remaining = active_.size(); remaining != 0; --remaining) {
            QueuePair& qp = *active_.front();
            guard.unlock();
            visit(qp);
            guard.lock();
        }
    }

private:
    std::mutex lock_;  // guards active_; taken after a QP's lock
    std::list<QueuePair*> active_;
};

}  // namespace pinbell::verbs
