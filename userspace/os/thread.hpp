// A library thread, isolated from the program's signals and scheduling settings.
#pragma once

#include <pthread.h>

#include <functional>

namespace pinbell::os {

/// It blocks asynchronous signals, and inherits neither a real-time policy nor a single-CPU
/// affinity. The destructor joins it.
class Thread {
public:
    /// Under mlockall(), all of a default-sized stack would be resident.
    enum class Stack { small, default_size };

    Thread(const char* name, std::function<void()> body, Stack stack = Stack::small);
    ~Thread();
    Thread(const Thread&) = delete;
    Thread& operator=(const Thread&) = delete;

private:
    static void* run(void* thread);

    const char* const name_;
    const std::function<void()> body_;
    pthread_t handle_{};
};

}  // namespace pinbell::os
