#include "checkpoint/progress_bar.hpp"

#include <unistd.h>

#include <cstdio>
#include <print>
#include <utility>

#include "host/text.hpp"

namespace pinbell::checkpoint {
namespace {

class ProgressBar {
public:
    explicit ProgressBar(uint64_t total_bytes) : total_bytes_(static_cast<double>(total_bytes)) {}
    ~ProgressBar() { std::fputs("\r\033[K", stderr); }
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;

    void advance(uint64_t bytes) {
        constexpr int width = 40;
        done_bytes_ += static_cast<double>(bytes);
        const int percent = static_cast<int>(100 * done_bytes_ / total_bytes_);
        if (std::exchange(percent_, percent) == percent) return;
        std::print(stderr, "\r[{:<{}}] {:3}% of {}", std::string(percent * width / 100, '#'), width,
                   percent, host::format_short_size(total_bytes_));
    }

private:
    double total_bytes_;
    double done_bytes_ = 0;
    int percent_ = -1;
};

}  // namespace

tensor::Progress make_progress_bar(uint64_t total_bytes) {
    if (isatty(STDERR_FILENO) == 0 || total_bytes == 0) return {};
    return
        [bar = std::make_shared<ProgressBar>(total_bytes)](uint64_t bytes) { bar->advance(bytes); };
}

}  // namespace pinbell::checkpoint
