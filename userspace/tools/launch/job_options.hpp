// The command-line options of `pinbell launch`.
#pragma once

#include <pinbell/tensor/roster.hpp>

#include <chrono>
#include <vector>

namespace pinbell::launch {

using Clock = std::chrono::steady_clock;

struct JobOptions {
    std::vector<std::string> program;
    uint32_t member_count = 0;
    uint32_t max_failures = 3;
    uint32_t max_attempts = 10;
    std::chrono::milliseconds heartbeat_timeout{30'000};
    tensor::Resources coordinator;
    tensor::Resources worker;
    std::string prefix;
    std::string listen_address = "0";
    std::string device;

    const tensor::Resources& get_resources(uint32_t rank) const {
        return rank == 0 ? coordinator : worker;
    }
};

}  // namespace pinbell::launch
