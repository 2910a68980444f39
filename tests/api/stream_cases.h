// Test bodies that host and CUDA streams share.
#pragma once

#include <atomic>
#include <functional>

#include "api/fixture.h"

namespace api {

// Creates streams of one type, and enqueues the application's work on them.
struct StreamBackend {
    pinbell_stream* (*create_stream)();
    void (*launch_work)(pinbell_stream*, std::function<void()>);
};

// Work that blocks its stream until open() is called.
struct Gate {
    Gate(
        const StreamBackend& backend, pinbell_stream* stream,
        std::function<void()> on_open = [] {});
    void open() { is_open = true; }

    std::atomic<bool> is_open{false};
};

void expect_post_follows_earlier_work(const StreamBackend& backend);
void expect_streams_are_independent(const StreamBackend& backend);
void expect_wait_blocks_later_work(const StreamBackend& backend);
void expect_wait_ends_on_error(const StreamBackend& backend);
void expect_destroy_cancels_wait(const StreamBackend& backend);

}  // namespace api
