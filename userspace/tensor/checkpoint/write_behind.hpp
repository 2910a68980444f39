// Starts writeback of a growing file on a thread, which shortens the final fsync.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <cstdint>
#include <thread>

#include "os/unique_fd.hpp"

namespace pinbell::tensor {

class WriteBehind {
public:
    explicit WriteBehind(const os::UniqueFd& file)
        : thread_([this, &file] { run_writeback(file); }) {}
    ~WriteBehind() { advance(stop_offset); }
    WriteBehind(const WriteBehind&) = delete;
    WriteBehind& operator=(const WriteBehind&) = delete;

    void advance(uint64_t written_bytes) {
        written_bytes_ = written_bytes;
        written_bytes_.notify_one();
    }

private:
    static constexpr uint64_t stop_offset = UINT64_MAX;

    /// Errors are left for fsync to report.
    void run_writeback(const os::UniqueFd& file) const {
        for (uint64_t sent = 0, written = 0;; sent = written) {
            written_bytes_.wait(sent);
            written = written_bytes_;
            if (written == stop_offset) return;
            sync_file_range(file.get(), static_cast<off_t>(sent),
                            static_cast<off_t>(written - sent), SYNC_FILE_RANGE_WRITE);
        }
    }

    std::atomic<uint64_t> written_bytes_{0};
    std::jthread thread_;
};

}  // namespace pinbell::tensor
