#include "stress/fake_peer.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstdlib>

#include "harness/fd_passing.h"
#include "link/ring_layout.hpp"
#include "verbs/fixture/device.h"

namespace sanity {
namespace {

using namespace pinbell::link;

template <class Call>
int open_socket(std::uint32_t process_index, Call&& attach) {
    const int descriptor = CHECK_OK(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    CHECK_LT(get_socket_path(process_index).copy(address.sun_path, sizeof address.sun_path),
             sizeof address.sun_path);
    if (attach(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
        return descriptor;
    const int error = errno;
    close(descriptor);
    errno = error;
    return -1;
}

}  // namespace

const char* get_socket_directory() {
    static std::string directory;
    const char* const configured = std::getenv("PINBELL_DIR");
    directory =
        configured != nullptr ? configured : "/dev/shm/pinbell-" + std::to_string(geteuid());
    mkdir(directory.c_str(), S_IRWXU);
    return directory.c_str();
}

std::string get_socket_path(std::uint32_t process_index) {
    return get_socket_directory() + ("/" + std::to_string(process_index) + ".pinbell");
}

int listen_as_process(std::uint32_t process_index) {
    const int listener = open_socket(process_index, bind);
    if (listener >= 0) CHECK_OK(listen(listener, SOMAXCONN));
    return listener;
}

int connect_to_process(std::uint32_t process_index) {
    return open_socket(process_index, connect);
}

FakePeer::FakePeer(const QpAddress& target)
    : target_(target),
      address_(target),
      socket_(adopt_descriptor(CHECK_OK(connect_to_process(get_process_index(target.qp_number))))) {
    int listener = -1;
    while ((listener = listen_as_process(++process_index_)) < 0) CHECK_EQ(errno, EADDRINUSE);
    adopt_descriptor(listener);
    address_.qp_number = process_index_ << endpoint_bits | 1;
}

FakePeer::~FakePeer() {
    unlink(get_socket_path(process_index_).c_str());
    for (const int descriptor : owned_descriptors_) close(descriptor);
}

FakePeer::ControlHeader FakePeer::make_hello() const {
    return {.type = ControlHeader::hello, .id = process_index_, .doorbell_id = ~0U};
}

std::vector<int> FakePeer::create_hello_descriptors() {
    const int file = adopt_descriptor(create_sealed_memfd(sizeof(SegmentLayout)));
    auto* const segment = static_cast<SegmentLayout*>(CHECK_OK(
        mmap(nullptr, sizeof(SegmentLayout), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)));
    *reinterpret_cast<pid_t*>(&segment->liveness) = getpid();
    EndpointEntry& entry = segment->endpoints[1];
    entry.endpoint = {.peer_qp_number = target_.qp_number,
                      .type = IBV_QPT_RC,
                      .domain = 1,
                      .first_psn = no_psn,
                      .rq_index = 1,
                      .recv_ring = {.sge_capacity = 1}};
    entry.access = all_access;
    entry.connection = endpoint_count + 1;
    // Key 1 covers 4 KiB at address 0.
    segment->keys[0].region = {.domain = 1, .access = all_access, .length = 4 * kib};
    segment->keys[0].key = 1;
    munmap(segment, sizeof(SegmentLayout));
    return {file, adopt_descriptor(create_sealed_memfd(sizeof(RingLayout))),
            adopt_descriptor(create_sealed_memfd(getpagesize())),
            adopt_descriptor(eventfd(0, EFD_NONBLOCK))};
}

void FakePeer::send_message(const void* bytes, std::size_t size,
                            const std::vector<int>& descriptors) const {
    CHECK(harness::send_with_fds(socket_, bytes, size, descriptors) || errno == EPIPE ||
          errno == ECONNRESET);
}

bool FakePeer::is_disconnected() const {
    pollfd state{.fd = socket_};
    return poll(&state, 1, 0) == 1;
}

int FakePeer::adopt_descriptor(int descriptor) {
    owned_descriptors_.push_back(CHECK_OK(descriptor));
    return descriptor;
}

}  // namespace sanity
