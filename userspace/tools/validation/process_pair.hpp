#pragma once

#include <functional>

#include "participant.hpp"
#include "path_bytes.hpp"

namespace pinbell::validation {

// The initiator's interface to both processes. Each call returns when both have finished.
class ProcessPair {
public:
    // Starts the target process, connects to it, calls `work`, and waits for the target to exit.
    static void run(const Options& options, const std::function<void(ProcessPair&)>& work);

    std::string get_device_name() const { return participant_.get_endpoint().get_device_name(); }
    std::optional<PathBytes> query_path_bytes() const {
        return PathBytes::query(participant_.get_endpoint().get_qp());
    }

    void use_buffers(Memory memory, const Layout& layout);
    Seconds run_trial(const Trial& trial);
    void verify_every_operation();

private:
    explicit ProcessPair(Participant& participant) : participant_(participant) {}

    Participant& participant_;
};

}  // namespace pinbell::validation
