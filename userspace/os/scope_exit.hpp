// A scope guard: runs an action when the scope exits, normally or by an exception.
#pragma once

#include <utility>

namespace pinbell::os {

template <class Action>
class ScopeExit {
public:
    explicit ScopeExit(Action action) : action_(std::move(action)) {}
    ~ScopeExit() { action_(); }
    ScopeExit(const ScopeExit&) = delete;
    ScopeExit& operator=(const ScopeExit&) = delete;

private:
    Action action_;
};

}  // namespace pinbell::os
