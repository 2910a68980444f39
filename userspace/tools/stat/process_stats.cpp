#include "stat/process_stats.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <filesystem>
#include <format>
#include <memory>
#include <numeric>
#include <vector>

#include "host/directory.hpp"
#include "link/stats_layout.hpp"
#include "os/error.hpp"
#include "os/parse.hpp"
#include "os/unique_fd.hpp"

namespace pinbell::statistics {
namespace {

namespace fs = std::filesystem;
using host::list_directory_entries;
using link::StatsLayout;
using os::UniqueFd;

static_assert(path_names.size() == link::path_count);

// A process whose main thread has exited lists its descriptors only under the other threads.
std::vector<fs::path> list_descriptors(const fs::path& process) {
    for (const fs::path& thread : list_directory_entries(process / "task")) {
        if (auto descriptors = list_directory_entries(thread / "fd"); !descriptors.empty())
            return descriptors;
    }
    return {};
}

bool is_stats_memfd(const fs::path& descriptor) {
    static const std::string name = std::format("/memfd:{} (deleted)", link::stats_file_name);
    std::error_code ignored_error;
    return fs::read_symlink(descriptor, ignored_error).native() == name;
}

// AT_STATX_DONT_SYNC avoids a call into the file system, which another user could block (FUSE).
dev_t get_device_number(const UniqueFd& file) {
    struct statx status{};
    if (statx(file.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) != 0) return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

// The descriptor number may have been reused, and opening a pipe or a device can block or have side
// effects. So the file is held with O_PATH until it is known to be a memfd.
UniqueFd open_memfd(const fs::path& descriptor) {
    static const dev_t memfd_device = get_device_number(
        UniqueFd(os::check_syscall(memfd_create("", MFD_CLOEXEC), "create a memfd")));
    const UniqueFd path_descriptor(open(descriptor.c_str(), O_PATH | O_CLOEXEC));
    if (!path_descriptor || get_device_number(path_descriptor) != memfd_device) return {};
    const std::string reopen_path = os::get_proc_fd_path(path_descriptor.get());
    return UniqueFd(open(reopen_path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

// Uses pread(): reading through a mapping would allocate pages for the file's holes.
bool read_stats_segment(const fs::path& descriptor, StatsLayout& stats) {
    const UniqueFd file = open_memfd(descriptor);
    return file && pread(file.get(), &stats, sizeof stats, 0) == sizeof stats &&
           stats.version == link::stats_version;
}

void accumulate_stats(const StatsLayout& stats, Traffic& traffic) {
    traffic.qp_count += stats.qp_count;
    for (const link::ByteCounters& counters : stats.endpoint_counters) {
        for (size_t path = 0; path < link::path_count; ++path)
            traffic.bytes[path] += counters.bytes[path];
        traffic.module_bytes += counters.module_bytes;
    }
    for (size_t status = 0; status < stats.error_completions.size(); ++status) {
        if (const uint64_t count = stats.error_completions[status])
            traffic.error_completions[static_cast<int>(status)] += count;
    }
}

}  // namespace

uint64_t Traffic::get_total_bytes() const {
    return std::accumulate(bytes.begin(), bytes.end(), uint64_t{0});
}

uint64_t Traffic::get_error_count() const {
    uint64_t total = 0;
    for (const auto& [status, count] : error_completions) {
        if (status != IBV_WC_WR_FLUSH_ERR) total += count;
    }
    return total;
}

std::map<pid_t, Traffic> read_process_stats() {
    if (access("/proc/self/fd", R_OK) != 0) os::throw_error(ENOENT, "/proc is not mounted");
    const auto stats = std::make_unique<StatsLayout>();
    std::map<pid_t, Traffic> traffic_by_pid;
    for (const fs::path& process : list_directory_entries("/proc")) {
        const pid_t pid = os::parse_number<pid_t>(process.filename().native()).value_or(0);
        if (pid == 0) continue;
        for (const fs::path& descriptor : list_descriptors(process)) {
            if (is_stats_memfd(descriptor) && read_stats_segment(descriptor, *stats))
                accumulate_stats(*stats, traffic_by_pid[pid]);
        }
    }
    return traffic_by_pid;
}

}  // namespace pinbell::statistics
