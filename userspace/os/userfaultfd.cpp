#include "os/userfaultfd.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>

namespace pinbell::os {
namespace {

// UFFD_USER_MODE_ONLY needs no privilege. UFFD_FEATURE_WP_ASYNC (Linux 6.7) admits file mappings.
constexpr int user_mode_only = 1;
constexpr uint64_t any_mapping_feature = 1 << 15;

int create_userfaultfd() {
    constexpr int flags = O_CLOEXEC | O_NONBLOCK;
    long descriptor = syscall(SYS_userfaultfd, flags | user_mode_only);
    if (descriptor < 0 && errno == EINVAL)
        descriptor = syscall(SYS_userfaultfd, flags);  // Linux 5.10
    return static_cast<int>(descriptor);
}

}  // namespace

bool Userfaultfd::open() {
    for (const uint64_t feature : {any_mapping_feature, uint64_t{0}}) {
        file_ = Descriptor::try_create(create_userfaultfd);
        if (!file_ && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
            throw_errno("create a userfaultfd");
        if (!file_) break;
        uffdio_api request{.api = UFFD_API, .features = UFFD_FEATURE_EVENT_UNMAP | feature};
        if (ioctl(file_.get(), UFFDIO_API, &request) == 0) return true;
    }
    log_info("cannot use userfaultfd (errno {}), so unmapping registered memory is not detected",
             errno);
    file_ = {};
    return false;
}

// No page is ever write-protected, so this mode causes no fault.
bool Userfaultfd::register_range(AddressRange mapping) const {
    uffdio_register request{.range = {mapping.start, mapping.end - mapping.start},
                            .mode = UFFDIO_REGISTER_MODE_WP};
    return ioctl(file_.get(), UFFDIO_REGISTER, &request) == 0;
}

// The kernel returns EAGAIN from the start of an munmap() until its event is read. Otherwise it
// rejects the empty range with EINVAL.
bool Userfaultfd::has_unread_event() const {
    uffdio_writeprotect request{};
    return ioctl(file_.get(), UFFDIO_WRITEPROTECT, &request) < 0 && errno == EAGAIN;
}

bool Userfaultfd::wait_for_event(const Descriptor& stop) const {
    std::array<pollfd, 2> watched{{{file_.get(), POLLIN}, {stop.get(), POLLIN}}};
    if (watched[0].fd < 0 || watched[1].fd < 0) return false;
    while (poll(watched.data(), watched.size(), -1) < 0) {
    }
    return watched[1].revents == 0;
}

AddressRange Userfaultfd::read_event() const {
    uffd_msg message{};
    if (read(file_.get(), &message, sizeof message) < 0 || message.event != UFFD_EVENT_UNMAP)
        return {};
    return {message.arg.remove.start, message.arg.remove.end};
}

void Userfaultfd::release(const Descriptor& replacement) const {
    file_.replace_file(replacement);
}

}  // namespace pinbell::os
