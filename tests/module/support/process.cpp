#include "module/support/process.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/resource.h>

#include "module/support/counters.h"
#include "module/support/memory.h"

void require_root() {
    if (geteuid() != 0) harness::skip_test("needs root");
}

void switch_user(uid_t user) {
    require_root();
    CHECK_OK(setgroups(0, nullptr));
    CHECK_OK(setgid(user));
    CHECK_OK(setuid(user));
}

void set_limit(int resource, std::size_t value) {
    rlimit limit{};
    CHECK_OK(getrlimit(resource, &limit));
    limit.rlim_cur = value;
    if (limit.rlim_max < value) {
        require_root();
        limit.rlim_max = value;
    }
    CHECK_OK(setrlimit(resource, &limit));
}

std::string read_file(const std::string& path) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    std::string text;
    char block[4096];
    for (ssize_t size = 0; (size = read(file.get(), block, sizeof block)) > 0;) {
        text.append(block, static_cast<std::size_t>(size));
    }
    return text;
}

bool write_file(const std::string& path, const std::string& text) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return write(file.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size());
}

std::size_t read_labelled_number(const std::string& path, const std::string& label) {
    const std::string text = '\n' + read_file(path);
    const std::size_t start = text.find('\n' + label);
    CHECK(start != std::string::npos);
    return std::stoul(text.substr(start + 1 + label.size()));
}

std::size_t get_pinned_bytes() {
    std::size_t total_bytes = 0;
    for (const Counters& domain : find_domains(getpid()))
        total_bytes += domain[PINBELL_ATTR_PINNED_BYTES];
    return total_bytes;
}

std::size_t get_system_pinned_pages() {
    require_root();
    write_file("/proc/sys/vm/stat_refresh", "1");
    return read_labelled_number("/proc/vmstat", "nr_foll_pin_acquired ") -
           read_labelled_number("/proc/vmstat", "nr_foll_pin_released ");
}

bool wait_for_pinned_pages(std::size_t pages) {
    return harness::wait_until([&] { return get_system_pinned_pages() <= pages; });
}
