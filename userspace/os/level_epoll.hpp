// Level-triggered epoll: one descriptor that a program can poll in place of many.
#pragma once

#include <optional>

#include "os/descriptor.hpp"

namespace pinbell::os {

/// Readable while any registered descriptor is readable.
class LevelEpoll {
public:
    LevelEpoll();
    int get_descriptor() const { return epoll_.get(); }

    void add(int fd) const;
    void remove(int fd) const;
    /// Returns a readable descriptor, in round-robin order. Does not block.
    std::optional<int> poll_ready() const;

    /// Blocks until a descriptor is readable, with the semantics of read(): it is a cancellation
    /// point, and returns false with EAGAIN under O_NONBLOCK or with EINTR after a signal.
    bool wait() const;

private:
    Descriptor epoll_;
};

void set_non_blocking(int descriptor);

}  // namespace pinbell::os
